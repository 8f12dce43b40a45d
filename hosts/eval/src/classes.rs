//! Which of the data set's classes each of the model's labels means.

use unicode_normalization::UnicodeNormalization;

use crate::Category;

/// Other data sets' names, and COCO's for the same things.
const SYNONYMS: [(&str, &str); 5] = [
    ("aeroplane", "airplane"),
    ("motorbike", "motorcycle"),
    ("sofa", "couch"),
    ("tvmonitor", "tv"),
    ("pedestrian", "person"),
];

/// For each of the model's `labels`, the index of the category of that name, if there is one.
///
/// The same spelling wins; failing that, case, spaces, punctuation and well-known synonyms are overlooked.
pub fn match_classes(labels: &[impl AsRef<str>], categories: &[Category]) -> Vec<Option<usize>> {
    let find = |label: &str| {
        let exact = categories.iter().position(|category| category.name == label);
        let key = key(label);
        exact.or_else(|| categories.iter().position(|category| !key.is_empty() && self::key(&category.name) == key))
    };
    labels.iter().map(|label| find(label.as_ref())).collect()
}

fn key(name: &str) -> String {
    let key: String = name.to_lowercase().nfc().filter(|c| c.is_alphanumeric()).collect();
    SYNONYMS.iter().find(|(other, _)| *other == key).map_or(key, |(_, usual)| (*usual).into())
}
