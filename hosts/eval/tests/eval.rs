//! Data sets, scores and the journal, through the public API.

use std::fs;
use std::path::{Path, PathBuf};

use malod_eval::{Dataset, Detection, Journal, coco_results, evaluate, match_classes, read_coco_results};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

fn crowds() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/crowds")
}

fn write(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

#[test]
fn scores_equal_pycocotools_with_crowds_and_ties() {
    let set = Dataset::open(&crowds(), None).unwrap();
    let found = read_coco_results(&set, &crowds().join("results.json")).unwrap();
    let report = json!(evaluate(&set, &found, |_| true).unwrap());
    let expected: Value = serde_json::from_slice(&fs::read(crowds().join("expected.json")).unwrap()).unwrap();
    for key in ["ap", "ap50", "ap75"] {
        assert!((report[key].as_f64().unwrap() - expected[key].as_f64().unwrap()).abs() < 1e-12, "{key}: {report}");
    }
    assert!(evaluate(&set, &found, |category| set.categories[category].name == "absent").is_none());

    let folder = tempdir().unwrap();
    let written = write(&folder, "results.json", coco_results(&set, &found).to_string());
    assert_eq!(read_coco_results(&set, &written).unwrap(), found);
}

#[test]
#[ignore = "needs the reference answers in $MALOD_SHARED"]
fn scores_equal_pycocotools_on_real_detections() {
    let shared = PathBuf::from(std::env::var_os("MALOD_SHARED").unwrap());
    let set = Dataset::open(&shared.join("data/pedestrians"), None).unwrap();
    let found = read_coco_results(&set, &shared.join("reference/starter-pedestrians.coco.json")).unwrap();
    let report = json!(evaluate(&set, &found, |_| true).unwrap());
    let all: Value = serde_json::from_slice(&fs::read(shared.join("reference/accuracy.json")).unwrap()).unwrap();
    for key in ["ap", "ap50", "ap75"] {
        let expected = all["starter/pedestrians"][key].as_f64().unwrap();
        assert!((report[key].as_f64().unwrap() - expected).abs() < 1e-4, "{key}: {report}");
    }
}

#[test]
fn coco_files_are_read_as_tools_save_them_or_refused_with_the_cause() {
    let folder = tempdir().unwrap();
    let good = r#"{"images": [{"id": "a", "file_name": "x\\a.jpg"}], "categories": [{"id": 0.0, "name": "cát"}],
        "annotations": [{"image_id": "a", "category_id": 0, "bbox": ["1", 2, 3, 4], "iscrowd": true}]}"#;
    let utf16: Vec<_> = format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let set = Dataset::open(&write(&folder, "set.json", utf16), Some("photos".as_ref())).unwrap();
    assert_eq!(set.images[0].path, Path::new("photos/x/a.jpg"));
    assert!(set.images[0].objects[0].crowd);
    assert_eq!(set.images[0].objects[0].bbox, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(match_classes(&["Ca\u{301}t"], &set.categories), [Some(0)]);
    for (from, to, cause) in [
        (r#""category_id": 0"#, r#""category_id": 9"#, "annotation 1: the data set has no category with the id 9"),
        ("3, 4", "-3, 4", "negative width"),
        ("3, 4", "3", "invalid length 3"),
        (r#""cát"}"#, r#""cat"}, {"id": 0, "name": "dog"}"#, "id 0 is used twice"),
    ] {
        let error = Dataset::open(&write(&folder, "set.json", good.replace(from, to)), None).unwrap_err();
        let message = format!("{error:#}");
        assert!(message.contains("set.json") && message.contains(cause), "{message}");
    }
}

#[test]
fn voc_folders_honour_splits_difficult_objects_and_coco_names() {
    let object = |name, x: u32, difficult| {
        let bounds = format!("<xmin>{x}</xmin><ymin>1</ymin><xmax> {}.0 </xmax><ymax>20</ymax>", x + 9);
        let head = "<part><name>head</name><bndbox/></part>";
        format!("<object>{head}<name>{name}</name><difficult>{difficult}</difficult><bndbox>{bounds}</bndbox></object>")
    };
    let objects = [object("tvmonitor", 1, 0), object("tvmonitor", 51, 1), object("pottedplant", 1, 0)].concat();
    let folder = tempdir().unwrap();
    write(&folder, "Annotations/a.xml", format!("<annotation>{objects}</annotation>"));
    write(&folder, "Annotations/b.xml", "<annotation/>");
    assert_eq!(Dataset::open(folder.path(), None).unwrap().images.len(), 2);
    write(&folder, "ImageSets/Main/val.txt", "a\r\n\r\n");
    let set = Dataset::open(folder.path(), None).unwrap();
    assert_eq!(set.images[0].path, folder.path().join("JPEGImages/a.jpg"));
    assert_eq!(match_classes(&["Potted plant", "tv", "cat"], &set.categories), [Some(1), Some(0), None]);

    let at = |x, score| Detection { category: 0, bbox: [x, 0.0, 10.0, 20.0], score };
    let report = evaluate(&set, &[vec![at(50.0, 0.9), at(0.0, 0.8)]], |_| true).unwrap();
    assert_eq!((report.classes[0].objects, report.classes[0].scores.ap, report.scores.ap), (1, 1.0, 0.5));
}

#[test]
fn a_journal_cut_anywhere_resumes() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("journal");
    let image = &Dataset::open(&crowds(), None).unwrap().images[0];
    let found = [Detection { category: 1, bbox: [0.1 + 0.2; 4], score: 1.0 / 3.0 }];
    Journal::open(&path, "run").unwrap().record(image, &found).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let mut journal = Journal::open(&path, "run").unwrap();
        assert_eq!(journal.get(image), None);
        journal.record(image, &found).unwrap();
        drop(journal);
        assert_eq!(Journal::open(&path, "run").unwrap().get(image), Some(&found[..]));
    }
}

#[test]
fn a_journal_serves_only_its_own_run_and_unchanged_pictures() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("journal");
    let mut image = Dataset::open(&crowds(), None).unwrap().images.remove(0);
    image.path = write(&folder, "a.jpg", "old");
    let mut journal = Journal::open(&path, "run").unwrap();
    journal.record(&image, &[]).unwrap();
    assert!(Journal::open(&path, "run").is_err(), "it is locked");
    drop(journal);
    assert!(Journal::open(&path, "another run").is_err());
    assert!(Journal::open(&image.path, "run").is_err());
    assert!(Journal::open(&path, "run").unwrap().get(&image).is_some());
    write(&folder, "a.jpg", "newer");
    assert!(Journal::open(&path, "run").unwrap().get(&image).is_none());
}

#[test]
fn a_picture_is_found_however_its_accents_are_stored() {
    let folder = tempfile::tempdir().unwrap();
    let annotations = r#"{"images": [{"id": 1, "file_name": "cafe\u0301.png"}], "annotations": [], "categories": []}"#;
    std::fs::write(folder.path().join("annotations.json"), annotations).unwrap();
    std::fs::write(folder.path().join("caf\u{e9}.png"), "").unwrap();
    assert!(Dataset::open(folder.path(), None).unwrap().images[0].path.is_file());
}
