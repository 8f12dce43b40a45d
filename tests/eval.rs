//! `malod eval`, through the program.

use serde_json::{Value, json};
use std::{fs, path::Path, process::Command};

/// The exit status, standard output and standard error of an evaluation of `folder`, run there.
fn eval(folder: &Path, options: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_malod"));
    command.current_dir(folder).args(["eval", ".", "--clear", "--min-size", "160", "--proposals", "20"]);
    let output = command.args(options).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn annotate(folder: &Path, class: &str) {
    let annotations = json!({
        "images": [{"id": 1, "file_name": "late.png"}, {"id": 2, "file_name": "camera.png"}],
        "categories": [{"id": 1, "name": "tripod"}, {"id": 7, "name": class}],
        "annotations": [
            {"image_id": 1, "category_id": 7, "bbox": [0, 62, 330, 448]},
            {"image_id": 2, "category_id": 7, "bbox": [0, 62, 330, 448]},
            {"image_id": 2, "category_id": 1, "bbox": [230, 200, 180, 310]},
        ],
    });
    fs::write(folder.join("annotations.json"), annotations.to_string()).unwrap();
}

#[test]
fn a_run_resumes_and_scores_the_classes_that_match_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let add = |name| fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/camera.png"), folder.join(name)).unwrap();
    annotate(folder, "Person");
    add("camera.png");
    let (status, _, errors) = eval(folder, &[]);
    assert!(status == 1 && errors.contains("late.png") && errors.contains("1 of 2 pictures could not"), "{errors}");

    add("late.png");
    let (status, scores, errors) = eval(folder, &["--json", "-", "--results", "results.json"]);
    assert!(status == 0 && errors.contains("Resuming: 1 of 2") && errors.contains("label: tripod"), "{errors}");
    assert!(!errors.contains("camera.png"), "{errors}");
    let scores: Value = serde_json::from_str(&scores).unwrap();
    assert_eq!((&scores["ap50"], &scores["classes"][0]["name"]), (&json!(1.0), &json!("Person")));
    let results: Value = serde_json::from_slice(&fs::read(folder.join("results.json")).unwrap()).unwrap();
    assert_eq!(results[0]["category_id"], 7);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 4, "the journal is gone");
}

#[test]
fn unmatched_classes_and_overwriting_the_annotations_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (class, cause) in [("person", "would overwrite"), ("camera", "no label for any class")] {
        annotate(folder.path(), class);
        let (status, _, errors) = eval(folder.path(), &["--json", "annotations.json"]);
        assert!(status == 1 && errors.contains(cause), "{errors}");
    }
}
