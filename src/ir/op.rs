//! Operator identities.

use std::fmt;
use std::sync::Arc;

pub const BLOCKED_DOMAIN: &str = "com.microsoft.nchwc";
const MICROSOFT_DOMAIN: &str = "com.microsoft";

/// An operator that the tool knows nothing of, or a call of a local function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpName {
    pub domain: String,
    pub name: String,
    pub overload: String,
}

macro_rules! operators {
    (standard: $($standard:ident)*; microsoft: $($variant:ident = $name:literal)*; blocked: $($blocked:ident = $kind:literal)*;) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[allow(clippy::upper_case_acronyms, reason = "variants are spelled as ONNX spells them")]
        pub enum Op {
            $($standard,)*
            $($variant,)*
            $($blocked,)*
            Other(Arc<OpName>),
        }

        impl Op {
            pub fn new(name: OpName) -> Self {
                match (name.domain.as_str(), name.name.as_str()) {
                    _ if !name.overload.is_empty() => Self::Other(Arc::new(name)),
                    $(("" | "ai.onnx", stringify!($standard)) => Self::$standard,)*
                    $((MICROSOFT_DOMAIN, $name) => Self::$variant,)*
                    $((BLOCKED_DOMAIN, $kind) => Self::$blocked,)*
                    _ => Self::Other(Arc::new(name)),
                }
            }

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$standard => stringify!($standard),)*
                    $(Self::$variant => $name,)*
                    $(Self::$blocked => $kind,)*
                    Self::Other(other) => &other.name,
                }
            }

            pub fn domain(&self) -> &str {
                match self {
                    $(Self::$variant)|* => MICROSOFT_DOMAIN,
                    $(Self::$blocked)|* => BLOCKED_DOMAIN,
                    Self::Other(other) => &other.domain,
                    _ => "",
                }
            }
        }
    };
}

operators! {
    standard:
        Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Cast
        CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace
        DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather GatherElements GatherND
        Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
        HardSwish Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual
        Log LogSoftmax Loop LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg NonZero Not Or PRelu Pad Pow
        QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
        Resize RoiAlign RotaryEmbedding Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice
        Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK
        Transpose Trilu Unsqueeze Upsample Where Xor;
    microsoft:
        FusedConv = "FusedConv" MicrosoftGelu = "Gelu" QuickGelu = "QuickGelu";
    blocked:
        ReorderInput = "ReorderInput" ReorderOutput = "ReorderOutput" BlockedConv = "Conv" BlockedMaxPool = "MaxPool"
        BlockedAveragePool = "AveragePool" BlockedGlobalMaxPool = "GlobalMaxPool"
        BlockedGlobalAveragePool = "GlobalAveragePool" BlockedUpsample = "Upsample";
}

impl Op {
    pub fn overload(&self) -> &str {
        if let Self::Other(other) = self { &other.overload } else { "" }
    }

    pub fn is_blocked(&self) -> bool {
        self.domain() == BLOCKED_DOMAIN
    }

    pub fn is_reorder(&self) -> bool {
        matches!(self, Self::ReorderInput | Self::ReorderOutput)
    }

    pub(super) fn has_one_output(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Other(_)
                | Attention
                | BatchNormalization
                | Dropout
                | GRU
                | If
                | LSTM
                | LayerNormalization
                | Loop
                | MaxPool
                | Split
                | TopK
        )
    }

    /// The same operator, as one that the tool knows nothing of.
    pub(super) fn as_unknown(&self) -> Self {
        let (domain, name) = (self.domain().to_owned(), self.name().to_owned());
        Self::Other(Arc::new(OpName { domain, name, overload: String::new() }))
    }

    /// Whether equal inputs are known to give equal outputs.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::Other(_) | Self::If | Self::Loop | Self::Dropout | Self::RandomNormalLike | Self::RandomUniformLike
        )
    }
}

/// The name, after its domain. The blocked domain is shortened to `nchwc`.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.domain() {
            "" => f.write_str(self.name()),
            BLOCKED_DOMAIN => write!(f, "nchwc.{}", self.name()),
            domain => write!(f, "{domain}.{}", self.name()),
        }
    }
}
