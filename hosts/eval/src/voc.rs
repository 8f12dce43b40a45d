//! Pascal VOC's folder layout and XML annotations.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use roxmltree::{Document, Node};

use crate::dataset::{Category, Dataset, Id, Image, Object, parse_file};

pub(crate) const ANNOTATIONS: &str = "Annotations";

/// Reads the test split, or else the validation split, or else every annotation.
pub(crate) fn read_folder(root: &Path, images: Option<&Path>) -> Result<Dataset> {
    let splits = ["test.txt", "val.txt"].map(|name| root.join("ImageSets/Main").join(name));
    if let Some(split) = splits.iter().find(|split| split.is_file()) {
        return read_split(split, images);
    }
    let folder = root.join(ANNOTATIONS);
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(&folder).with_context(|| format!("{folder:?}"))? {
        let name = entry?.file_name();
        names.extend(name.to_string_lossy().strip_suffix(".xml").filter(|name| !name.starts_with('.')).map(Into::into));
    }
    read(root, names, images)
}

/// Reads the pictures that `ROOT/ImageSets/Main/SPLIT.txt` lists.
pub(crate) fn read_split(split: &Path, images: Option<&Path>) -> Result<Dataset> {
    let names = |text: &str| Ok(text.lines().map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect());
    let names = parse_file(split, names)?;
    let split = std::path::absolute(split)?;
    let root = split.ancestors().find(|root| root.join(ANNOTATIONS).is_dir());
    let mut set = read(root.with_context(|| format!("{split:?}: no Annotations/ folder above it"))?, names, images)?;
    set.sources.insert(0, split);
    Ok(set)
}

fn read(root: &Path, names: BTreeSet<String>, images: Option<&Path>) -> Result<Dataset> {
    let folder = images.map_or_else(|| root.join("JPEGImages"), Into::into);
    let mut set = Dataset { images: Vec::new(), categories: Vec::new(), sources: Vec::new() };
    for name in names {
        let source = root.join(ANNOTATIONS).join(format!("{name}.xml"));
        set.images.push(parse_file(&source, |text| image(text, name, &folder, &mut set.categories))?);
        set.sources.push(source);
    }
    Ok(set)
}

fn image(xml: &str, name: String, folder: &Path, categories: &mut Vec<Category>) -> Result<Image> {
    let document = Document::parse(xml)?;
    let root = document.root_element();
    ensure!(root.has_tag_name("annotation"), "not a Pascal VOC <annotation>");
    // <filename> goes stale when files are renamed, so the annotation's own name comes first.
    let usual = ["jpg", "jpeg", "png", "JPG"].map(|extension| folder.join(format!("{name}.{extension}")));
    let stated = || folder.join(text(root, "filename").unwrap_or(&format!("{name}.jpg")));
    let path = usual.into_iter().find(|path| path.is_file()).unwrap_or_else(stated);
    let size = child(root, "size").and_then(|size| Ok([number(size, "width")?, number(size, "height")?])).ok();
    let objects = (1..).zip(root.children().filter(|node| node.has_tag_name("object")));
    let objects = objects.map(|(n, node)| object(node, categories).with_context(|| format!("object {n}")));
    Ok(Image { id: Id::Text(name), path, size, objects: objects.collect::<Result<_>>()? })
}

/// Reads one `<object>`, adding its class to `categories` if it is new.
fn object(node: Node, categories: &mut Vec<Category>) -> Result<Object> {
    let name = text(node, "name")?;
    let category = categories.iter().position(|category| category.name == name).unwrap_or_else(|| {
        categories.push(Category { id: Id::Number(categories.len() as i64 + 1), name: name.into() });
        categories.len() - 1
    });
    let bounds = child(node, "bndbox")?;
    // VOC numbers pixels from 1 and includes both ends.
    let (x, y) = (number(bounds, "xmin")? - 1.0, number(bounds, "ymin")? - 1.0);
    let bbox = [x, y, number(bounds, "xmax")? - x, number(bounds, "ymax")? - y];
    ensure!(bbox[2] >= 0.0 && bbox[3] >= 0.0, "the box ends before it starts");
    let difficult = match text(node, "difficult").unwrap_or("0").to_lowercase().as_str() {
        "0" | "false" | "unspecified" => false,
        "1" | "true" => true,
        other => bail!("<difficult> is {other:?}, not 0 or 1"),
    };
    Ok(Object { category, bbox, crowd: false, difficult })
}

fn child<'a>(node: Node<'a, 'a>, tag: &str) -> Result<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(tag)).with_context(|| format!("<{tag}> is missing"))
}

fn text<'a>(node: Node<'a, 'a>, tag: &str) -> Result<&'a str> {
    let text = child(node, tag)?.text().map(str::trim).filter(|text| !text.is_empty());
    text.with_context(|| format!("<{tag}> is empty"))
}

fn number(node: Node, tag: &str) -> Result<f64> {
    let text = text(node, tag)?;
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
        .with_context(|| format!("<{tag}> is {text:?}, not a number"))
}
