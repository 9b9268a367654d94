//! What each CPU and each release of the runtime accepts.

use crate::ir::Model;
use crate::options::{OrtVersion, Target};

/// The metadata key under which a blocked model records its target.
pub const TARGET_KEY: &str = "nchwc-opt.target";

/// The first release whose blocked Conv applies HardSwish.
pub const FUSES_HARD_SWISH: OrtVersion = OrtVersion::new(1, 30);

/// The first release whose LayerNormalization is much faster than its SkipLayerNormalization. In the three before it,
/// it is the other way round.
pub const NORMALIZES_FASTER_APART: OrtVersion = OrtVersion::new(1, 30);

impl Target {
    /// `Native` as the target that it means on this machine. Other targets are themselves.
    pub fn resolved(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Native if std::arch::is_x86_feature_detected!("avx512f") => Self::Avx512,
            Self::Native if cfg!(target_arch = "x86_64") => Self::Avx2,
            Self::Native => Self::Onnx,
            other => other,
        }
    }

    /// How many channels a block holds, for a target with one block size.
    pub fn block(self) -> Option<usize> {
        match self.resolved() {
            Self::Avx2 => Some(8),
            Self::Avx512 => Some(16),
            _ => None,
        }
    }

    /// The target that `model` records.
    pub(crate) fn recorded(model: &Model) -> Option<Self> {
        let name = model.metadata(TARGET_KEY)?;
        [Self::Avx2, Self::Avx512, Self::Portable].into_iter().find(|target| target.to_string() == name)
    }
}

/// The machine that passes optimize for.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// `None` where only standard operators may be used.
    pub block: Option<usize>,
    pub cores: usize,
    pub runtime: OrtVersion,
    /// Whether the runtime finds its records of a node in the cache, which makes starting it much cheaper.
    pub is_cached: bool,
}
