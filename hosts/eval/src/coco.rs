//! COCO's annotation and result files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::dataset::{Category, Dataset, Detection, Id, Image, Object, parse_file};

#[derive(Deserialize)]
#[serde(expecting = "an object with images, annotations and categories")]
struct File {
    images: Vec<Entry>,
    annotations: Vec<Annotation>,
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Entry {
    id: Id,
    file_name: String,
    width: Option<Number>,
    height: Option<Number>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Id,
    category_id: Id,
    bbox: [Number; 4],
    iscrowd: Option<Number>,
}

/// A number, which converters from XML leave in quotes, or a flag.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Number(f64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = value.as_f64().or(value.as_bool().map(f64::from)).or_else(|| value.as_str()?.trim().parse().ok());
        number.filter(|x| x.is_finite()).map(Self).ok_or_else(|| format!("{value} is not a number"))
    }
}

pub(crate) fn read(path: &Path, images: Option<&Path>) -> Result<Dataset> {
    let beside = path.with_file_name("images");
    let folder = images.unwrap_or(if beside.is_dir() { &beside } else { path.parent().unwrap_or(path) });
    parse_file(path, |text| {
        let file: File = serde_json::from_str(text).context("not COCO annotations")?;
        let images = file.images.iter().map(|entry| entry.image(folder)).collect();
        let mut set = Dataset { images, categories: file.categories, sources: vec![path.to_owned()] };
        let index = Index::new(&set)?;
        for (n, Annotation { image_id, category_id, bbox, iscrowd }) in (1..).zip(file.annotations) {
            let (image, category) = index.find(&image_id, &category_id).with_context(|| format!("annotation {n}"))?;
            let bbox = bbox.map(|number| number.0);
            ensure!(bbox[2] >= 0.0 && bbox[3] >= 0.0, "annotation {n} has a negative width or height: {bbox:?}");
            let crowd = iscrowd.is_some_and(|flag| flag.0 != 0.0);
            set.images[image].objects.push(Object { category, bbox, crowd, difficult: false });
        }
        Ok(set)
    })
}

impl Entry {
    fn image(&self, folder: &Path) -> Image {
        Image {
            id: self.id.clone(),
            // Tools on Windows write their own separator.
            path: folder.join(self.file_name.replace('\\', "/")),
            size: self.width.zip(self.height).map(|(width, height)| [width.0, height.0]),
            objects: Vec::new(),
        }
    }
}

/// Where each id is in a data set.
struct Index {
    images: BTreeMap<Id, usize>,
    categories: BTreeMap<Id, usize>,
}

impl Index {
    fn new(set: &Dataset) -> Result<Self> {
        Ok(Self {
            images: positions(set.images.iter().map(|image| &image.id), "image")?,
            categories: positions(set.categories.iter().map(|category| &category.id), "category")?,
        })
    }

    fn find(&self, image: &Id, category: &Id) -> Result<(usize, usize)> {
        let unlisted = |what, id| format!("the data set has no {what} with the id {}", json!(id));
        Ok((
            *self.images.get(image).with_context(|| unlisted("image", image))?,
            *self.categories.get(category).with_context(|| unlisted("category", category))?,
        ))
    }
}

fn positions<'a>(ids: impl Iterator<Item = &'a Id>, what: &str) -> Result<BTreeMap<Id, usize>> {
    let mut positions = BTreeMap::new();
    for (position, id) in ids.enumerate() {
        ensure!(positions.insert(id.clone(), position).is_none(), "the {what} id {} is used twice", json!(id));
    }
    Ok(positions)
}

/// What pycocotools' `loadRes` reads. `found` holds the detections of each of the set's images, in order.
pub fn coco_results(set: &Dataset, found: &[Vec<Detection>]) -> Value {
    let result = |image: &Image, Detection { category, bbox, score }: &Detection| {
        let category = &set.categories[*category];
        json!({ "image_id": image.id, "category_id": category.id, "bbox": bbox, "score": score })
    };
    set.images.iter().zip(found).flat_map(|(image, found)| found.iter().map(move |one| result(image, one))).collect()
}

/// Reads a COCO results file, from any detector, as the detections of each of the set's images.
pub fn read_coco_results(set: &Dataset, path: &Path) -> Result<Vec<Vec<Detection>>> {
    #[derive(Deserialize)]
    struct Row {
        image_id: Id,
        category_id: Id,
        bbox: [f64; 4],
        score: f64,
    }
    let index = Index::new(set)?;
    parse_file(path, |text| {
        let rows: Vec<Row> = serde_json::from_str(text).context("not COCO results")?;
        let mut found = vec![Vec::new(); set.images.len()];
        for (n, Row { image_id, category_id, bbox, score }) in (1..).zip(rows) {
            let (image, category) = index.find(&image_id, &category_id).with_context(|| format!("result {n}"))?;
            found[image].push(Detection { category, bbox, score });
        }
        Ok(found)
    })
}
