//! DETR's configuration files. A field that asks for what the core lacks is refused by name.

use crate::overrides::Overrides;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// What the tensors' shapes do not tell.
pub struct Config {
    pub heads: usize,
    pub queries: usize,
    pub labels: Option<Vec<String>>,
}

impl Config {
    /// Reads `config.json`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = Fields(serde_json::from_slice(bytes)?);
        file.get::<String>("model_type")?.context("`model_type` is missing")?;
        let heads = file.get("encoder_attention_heads")?.unwrap_or(8);
        ensure!(heads > 0, "`encoder_attention_heads` must be positive");
        let resnets = json!(["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]);
        file.allow([
            ("model_type", json!(["detr"])),
            ("activation_function", json!(["relu"])),
            ("position_embedding_type", json!(["sine"])),
            ("dilation", json!([false])),
            ("num_channels", json!([3])),
            ("backbone", resnets.clone()),
            ("backbone_kwargs.output_stride", json!([32])),
            ("backbone_config.model_type", json!(["timm_backbone", "resnet"])),
            ("backbone_config.backbone", resnets),
            ("backbone_config.output_stride", json!([32])),
            ("backbone_config.hidden_act", json!(["relu"])),
            ("backbone_config.downsample_in_first_stage", json!([false])),
            ("backbone_config.downsample_in_bottleneck", json!([false])),
        ])?;
        let decoder_heads = file.get("decoder_attention_heads")?.unwrap_or(8);
        ensure!(decoder_heads == heads, "`decoder_attention_heads` must equal `encoder_attention_heads`");

        let labels = file.get::<BTreeMap<usize, String>>("id2label")?;
        ensure!(labels.iter().all(|labels| labels.keys().copied().eq(0..labels.len())), "`id2label` skips a number");
        let labels = labels.map(|labels| labels.into_values().collect());
        Ok(Self { heads, queries: file.get("num_queries")?.unwrap_or(100), labels })
    }
}

/// Fills what is unset from `preprocessor_config.json`.
pub fn preprocessing(bytes: &[u8], settings: &mut Overrides) -> Result<()> {
    const BILINEAR: u8 = 2;
    let file = Fields(serde_json::from_slice(bytes)?);
    file.allow([
        ("do_resize", json!([true])),
        ("do_rescale", json!([true])),
        ("do_normalize", json!([true])),
        ("resample", json!([BILINEAR])),
        ("rescale_factor", json!([1.0 / 255.0])),
    ])?;
    // Pictures keep their shape, so a fixed size becomes the two limits.
    let first = |names: &[&str]| names.iter().find_map(|name| file.find(name)?.as_u64()).map(|side| side as usize);
    let min_size = first(&["size.shortest_edge", "size", "size.max_height", "size.height"]);
    settings.min_size = settings.min_size.or(min_size);
    settings.max_size = settings.max_size.or(first(&["size.longest_edge", "max_size", "size.max_width", "size.width"]));
    settings.mean = settings.mean.take().or(file.get("image_mean")?);
    settings.std = settings.std.take().or(file.get("image_std")?);
    settings.check()
}

/// A JSON object, whose nested fields have dotted names. A null is as good as no field.
struct Fields(Value);

impl Fields {
    fn find(&self, name: &str) -> Option<&Value> {
        name.split('.').try_fold(&self.0, |object, key| object.get(key)).filter(|value| !value.is_null())
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.find(name).map(T::deserialize).transpose().with_context(|| format!("`{name}`"))
    }

    /// Checks that each field, if it is there, has one of the values listed for it.
    fn allow<const N: usize>(&self, fields: [(&str, Value); N]) -> Result<()> {
        for (name, allowed) in fields {
            if let Some(value) = self.find(name) {
                let is_listed = allowed.as_array().is_some_and(|allowed| allowed.contains(value));
                ensure!(is_listed, "`{name}` is {value}, but only {allowed} is implemented");
            }
        }
        Ok(())
    }
}
