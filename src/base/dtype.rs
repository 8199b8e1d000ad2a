//! The types of elements.

/// What a tensor's elements are. Any of them can be stored, and a device computes with [three](Self::computed).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Dtype {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
}

impl Dtype {
    /// As NumPy calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bool => "bool",
        }
    }

    /// Of one element in a file or an array.
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Of one element in a graph. A boolean takes a word there, since a shader cannot write a single byte.
    pub fn device_bytes(self) -> usize {
        if self == Self::Bool { 4 } else { self.bytes() as usize }
    }

    /// The least and the greatest value that an `i64` also holds. `None` for floats.
    pub fn range(self) -> Option<[i64; 2]> {
        let spare = 64 - 8 * self.bytes();
        match self {
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => None,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some([i64::MIN >> spare, i64::MAX >> spare]),
            Self::U8 | Self::U16 | Self::U32 => Some([0, i64::MAX >> (spare - 1)]),
            Self::U64 => Some([0, i64::MAX]),
            Self::Bool => Some([0, 1]),
        }
    }

    /// Whether it is neither an integer nor a boolean.
    pub fn is_float(self) -> bool {
        self.range().is_none()
    }

    /// The type in which a device computes with it.
    pub fn computed(self) -> Self {
        match self {
            Self::Bool => self,
            _ if self.is_float() => Self::F32,
            _ => Self::I32,
        }
    }
}
