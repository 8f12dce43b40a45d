//! A DETR's folder gives the same model in each of its spellings, and a bad one gives one clear line.

use anyhow::Result;
use malod_core::{detector::tiny_detr, fixed::decode, model::Architecture};
use malod_models::Model;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::fs;

/// The shapes of [`tiny_detr`]'s tensors, under the names in `facebook/detr-resnet-50`.
fn shapes() -> Vec<(String, Vec<usize>)> {
    let mut all = Vec::new();
    for layer in tiny_detr().layers {
        let (name, outputs) = (layer.name, layer.outputs);
        let mut add = |name: &str, part, shape| all.push((format!("{name}.{part}"), shape));
        if let Some(conv) = name.strip_prefix("backbone.body.") {
            let names = [conv.into(), conv.replace("conv", "bn").replace("downsample.0", "downsample.1")];
            let [conv, norm] = names.map(|name: String| format!("model.backbone.conv_encoder.model.{name}"));
            add(&conv, "weight", vec![outputs, layer.inputs, layer.kernel, layer.kernel]);
            for part in ["weight", "bias", "running_mean", "running_var"] {
                add(&norm, part, vec![outputs]);
            }
        } else if name == "query_position_embeddings" {
            add("model.query_position_embeddings", "weight", vec![layer.inputs, outputs]);
        } else {
            let name = if name.starts_with(['b', 'c']) { name } else { format!("model.{name}") };
            add(&name, "weight", if name.ends_with("norm") { vec![outputs] } else { vec![outputs, layer.inputs] });
            add(&name, "bias", vec![outputs]);
        }
    }
    all
}

/// The value at a flat index of every tensor.
fn value(index: usize) -> f32 {
    (1 + index % 7) as f32 / 64.0
}

/// What a test changes in the folder.
struct Folder<'a> {
    config: Value,
    preprocessor: Option<Value>,
    settings: &'a str,
    rename: fn(&str) -> String,
}

const PLAIN: Folder = Folder { config: Value::Null, preprocessor: None, settings: "", rename: str::to_owned };

fn load(Folder { config: changes, preprocessor, settings, rename }: Folder) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    let write = |name, contents: &[u8]| fs::write(folder.path().join(name), contents);
    let mut config = json!({
        "model_type": "detr", "encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_queries": 5,
        "id2label": {"0": "cat", "1": "dog", "2": "été"},
    });
    changes.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
    write("config.json", config.to_string().as_bytes())?;
    preprocessor.map(|file| write("preprocessor_config.json", file.to_string().as_bytes())).transpose()?;
    write("settings.toml", settings.as_bytes())?;

    let bytes: Vec<u8> = (0..1000).map(value).flat_map(f32::to_le_bytes).collect();
    let view =
        |shape: Vec<usize>| TensorView::new(Dtype::F32, shape.clone(), &bytes[..4 * shape.iter().product::<usize>()]);
    let tensors = shapes().into_iter().map(|(name, shape)| (rename(&name), view(shape).unwrap()));
    write("model.safetensors", &safetensors::serialize(tensors, None)?)?;
    malod_models::load(folder.path(), Some(&folder.path().join("settings.toml")), &mut |_, _| ())
}

/// A layer's weights, then its biases.
fn values(model: &Model, name: &str) -> Vec<f32> {
    let layers = &model.manifest.layers;
    let index = layers.iter().position(|layer| layer.name == name).unwrap();
    let start: usize = layers[..index].iter().map(|layer| layer.values()).sum();
    model.weights[start..][..layers[index].values()].iter().map(|&word| decode(word) as f32).collect()
}

#[test]
fn gains_embeddings_and_the_queries_scale_become_linear_layers() -> Result<()> {
    let model = load(PLAIN)?;
    assert_eq!((model.manifest.architecture, model.manifest.detections), (Architecture::Detr { heads: 2 }, 5));
    assert_eq!((model.classes(), model.label(0), model.label(2)), (3, "cat".into(), "été".into()));
    assert_eq!(values(&model, "decoder.layernorm")[8..11], [0.0, value(1), 0.0]);
    assert_eq!(values(&model, "query_position_embeddings")[5..7], [value(1), value(9)]);
    let [queries, keys] = ["q", "k"].map(|kind| values(&model, &format!("encoder.layers.0.self_attn.{kind}_proj")));
    assert!(queries.iter().zip(keys).all(|(query, key)| 2.0 * query == key), "a head is four wide");
    Ok(())
}

/// The names of the modules in version 5 of `transformers`.
fn newer(name: &str) -> String {
    name.replace(".conv_encoder", "").replace("out_proj", "o_proj").replace(".fc", ".mlp.fc")
}

/// The names with the ResNet of `transformers` in place of `timm`'s.
fn own_resnet(name: &str) -> String {
    let mut name = name.replace("model.conv1", "model.embedder.embedder.convolution");
    name = name.replace("model.bn1", "model.embedder.embedder.normalization");
    name = name.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization");
    (0..4).fold(name, |name, index| {
        name.replace(&format!(".layer{}.", index + 1), &format!(".encoder.stages.{index}.layers."))
            .replace(&format!(".conv{}.", index + 1), &format!(".layer.{index}.convolution."))
            .replace(&format!(".bn{}.", index + 1), &format!(".layer.{index}.normalization."))
    })
}

#[test]
fn every_spelling_gives_the_same_model() -> Result<()> {
    let plain = load(PLAIN)?;
    for rename in [newer, own_resnet] {
        let model = load(Folder { rename, ..PLAIN })?;
        assert!(model.manifest == plain.manifest && model.weights == plain.weights);
    }
    Ok(())
}

#[test]
fn the_users_settings_come_before_the_preprocessors() -> Result<()> {
    for size in [json!({"size": {"shortest_edge": 300, "longest_edge": 500}}), json!({"size": 300, "max_size": 500})] {
        let model = load(Folder { preprocessor: Some(size), ..PLAIN })?;
        assert_eq!((model.settings.min_size, model.settings.max_size), (300, 500));
    }
    let preprocessor = Some(json!({"size": 300, "image_mean": [0.5, 0.5, 0.5]}));
    let model = load(Folder { preprocessor, settings: "min_size = 99\nlabels = ['a', 'b', 'c']", ..PLAIN })?;
    assert_eq!((model.settings.min_size, model.manifest.mean, model.label(0)), (99, [0.5; 3], "a".into()));
    Ok(())
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let config = |config| Folder { config, ..PLAIN };
    for (folder, cause) in [
        (config(json!({"model_type": "yolos\u{1b}[2J"})), "config.json: `model_type` is \"yolos"),
        (config(json!({"model_type": null})), "`model_type` is missing"),
        (config(json!({"dilation": true})), "`dilation` is true"),
        (config(json!({"activation_function": "gelu"})), "`activation_function`"),
        (config(json!({"position_embedding_type": "learned"})), "`position_embedding_type`"),
        (config(json!({"backbone_config": {"model_type": "swin"}})), "`backbone_config.model_type`"),
        (config(json!({"decoder_attention_heads": 4})), "`decoder_attention_heads`"),
        (config(json!({"encoder_attention_heads": 0})), "`encoder_attention_heads`"),
        (config(json!({"encoder_attention_heads": 3, "decoder_attention_heads": 3})), "the 3 heads"),
        (config(json!({"num_queries": "many"})), "`num_queries`"),
        (config(json!({"num_queries": 6})), "query_position_embeddings has shape"),
        (config(json!({"id2label": {"1": "cat"}})), "`id2label` skips"),
        (config(json!({"id2label": {"0": "cat"}})), "1 names for 3 classes"),
        (config(json!({"id2label": {"0": "\u{1b}[2J"}})), "control character"),
        (Folder { preprocessor: Some(json!({"resample": 3})), ..PLAIN }, "preprocessor_config.json: `resample`"),
        (Folder { settings: "detection_iou = 0.4", ..PLAIN }, "`detection_iou` is only for Faster R-CNN"),
        (Folder { rename: |name| name.replace("bbox_predictor", "mask_head"), ..PLAIN }, "segmentation"),
        (Folder { rename: |name| name.replace("fc2", "fc3"), ..PLAIN }, "encoder.layers.0.fc2 is missing"),
    ] {
        let error = format!("{:#}", load(folder).err().expect(cause));
        assert!(error.contains(cause) && !error.contains(char::is_control), "{cause}: {error}");
    }
}
