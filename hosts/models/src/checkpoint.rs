//! Reads the tensors of a safetensors or PyTorch file, recognised by content. No pickle code is run.

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use pytorch_reader::{DType, PytorchReader};
use safetensors::{Dtype, SafeTensors};
use std::collections::{BTreeMap, HashMap};

/// A tensor of finite numbers, in row-major order.
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Picks a model's tensors out of a file's, and names them as the importer expects. Each comes with its index.
pub type Naming = fn(Vec<(String, usize)>) -> Result<BTreeMap<String, usize>>;

/// A state dict.
pub struct Checkpoint {
    pub tensors: BTreeMap<String, Tensor>,
    /// The text entries of a safetensors header.
    pub metadata: HashMap<String, String>,
}

impl Checkpoint {
    /// Parses a file's contents.
    pub fn parse(bytes: Vec<u8>, naming: Naming) -> Result<Self> {
        match bytes.as_slice() {
            [] => bail!("the file is empty"),
            [_, _, _, _, _, 0, 0, 0, b'{', ..] => Self::from_safetensors(&bytes, naming),
            [b'P', b'K', ..] | [0x80, ..] => Self::from_pytorch(bytes, naming),
            text if text.starts_with(b"version https://git-lfs") => bail!("a Git LFS pointer: run `git lfs pull`"),
            _ => bail!("neither a safetensors file nor a PyTorch checkpoint"),
        }
    }

    fn from_safetensors(bytes: &[u8], naming: Naming) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).context("damaged safetensors file")?;
        let metadata = SafeTensors::read_metadata(bytes)?.1.metadata().clone().unwrap_or_default();
        let tensors = decode_all(file.tensors(), naming, |view| {
            let dtype = match view.dtype() {
                Dtype::F64 => DType::F64,
                Dtype::F32 => DType::F32,
                Dtype::F16 => DType::F16,
                Dtype::BF16 => DType::BF16,
                other => bail!("holds {other:?}, not floating-point numbers"),
            };
            decode(dtype, view.shape(), view.data())
        })?;
        Ok(Self { tensors, metadata })
    }

    fn from_pytorch(bytes: Vec<u8>, naming: Naming) -> Result<Self> {
        let file = PytorchReader::from_bytes(bytes, None)
            .map_err(|cause| anyhow::anyhow!("damaged or unsupported PyTorch checkpoint: {cause}"))?;
        let stored = file.into_tensors().into_iter().collect();
        let tensors = decode_all(stored, naming, |tensor| decode(tensor.dtype(), tensor.shape(), &tensor.read()?))?;
        Ok(Self { tensors, metadata: HashMap::new() })
    }
}

fn decode_all<T>(
    stored: Vec<(String, T)>,
    naming: Naming,
    read: impl Fn(&T) -> Result<Tensor>,
) -> Result<BTreeMap<String, Tensor>> {
    let decode = |(name, index): (String, usize)| match read(&stored[index].1) {
        Ok(tensor) => Ok((name, tensor)),
        Err(cause) => Err(cause.context(format!("tensor {name:?}"))),
    };
    naming(stored.iter().map(|(name, _)| name.clone()).zip(0..).collect())?.into_iter().map(decode).collect()
}

fn decode(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    fn each<const N: usize>(bytes: &[u8], widen: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().map(|&chunk| widen(chunk)).collect()
    }
    let values = match dtype {
        DType::F64 => each(bytes, |chunk| f64::from_le_bytes(chunk) as f32),
        DType::F32 => each(bytes, f32::from_le_bytes),
        DType::F16 => each(bytes, |chunk| f16::from_le_bytes(chunk).to_f32()),
        DType::BF16 => each(bytes, |chunk| bf16::from_le_bytes(chunk).to_f32()),
        other => bail!("holds {other:?}, not floating-point numbers"),
    };
    ensure!(!values.is_empty(), "is empty");
    ensure!(values.iter().all(|value| value.is_finite()), "holds a NaN or an infinity");
    Ok(Tensor { shape: shape.to_vec(), values })
}
