//! The parts of TensorBoard's protocol buffers that goodput reads. The decoder skips other fields.
//!
//! Texts are declared as bytes, so that a tag that is not UTF-8 does not cost its record.

use prost::Message;

#[derive(Message)]
pub struct Event {
    /// Unix time, in seconds.
    #[prost(double, tag = 1)]
    pub wall_time: f64,
    #[prost(int64, tag = 2)]
    pub step: i64,
    /// Set in the first record that a writer writes.
    #[prost(bytes = "vec", optional, tag = 3)]
    pub file_version: Option<Vec<u8>>,
    #[prost(message, optional, tag = 5)]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub struct Summary {
    #[prost(message, repeated, tag = 1)]
    pub values: Vec<Value>,
}

#[derive(Message)]
pub struct Value {
    #[prost(bytes = "vec", tag = 1)]
    pub tag: Vec<u8>,
    /// How PyTorch, tensorboardX and TensorFlow 1 write a scalar.
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
    /// How TensorFlow 2 writes everything.
    #[prost(message, optional, boxed, tag = 8)]
    tensor: Option<Box<Tensor>>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = 1)]
    dtype: i32,
    /// All elements, little-endian. If this is empty, they are in the list for their type.
    #[prost(bytes = "vec", tag = 4)]
    content: Vec<u8>,
    #[prost(float, repeated, tag = 5)]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = 6)]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = 7)]
    int32s: Vec<i32>,
    #[prost(int64, repeated, tag = 10)]
    int64s: Vec<i64>,
    /// The bits of 16-bit floats of either kind.
    #[prost(int32, repeated, tag = 13)]
    halves: Vec<i32>,
}

#[derive(Message)]
pub struct SessionLog {
    #[prost(int32, tag = 1)]
    pub status: i32,
    #[prost(bytes = "vec", tag = 2)]
    pub checkpoint_path: Vec<u8>,
}

impl SessionLog {
    /// The status for a start is of no use: TensorFlow 1 writes it after each evaluation too.
    pub const CHECKPOINT: i32 = 3;
}

impl Value {
    /// Returns the number, unless the value is something else, such as a histogram or a text.
    pub fn scalar(&self) -> Option<f64> {
        self.simple_value.map(widen).or_else(|| self.tensor.as_ref()?.scalar())
    }
}

impl Tensor {
    const FLOAT: i32 = 1;
    const DOUBLE: i32 = 2;
    const INT32: i32 = 3;
    const INT64: i32 = 9;
    const BFLOAT16: i32 = 14;
    const HALF: i32 = 19;

    fn scalar(&self) -> Option<f64> {
        let half_bits = || {
            let bits = self.only(&self.halves, |bytes| u16::from_le_bytes(bytes).into())?;
            Some(bits as u16)
        };
        match self.dtype {
            Self::FLOAT => self.only(&self.floats, f32::from_le_bytes).map(widen),
            Self::DOUBLE => self.only(&self.doubles, f64::from_le_bytes),
            Self::INT32 => self.only(&self.int32s, i32::from_le_bytes).map(f64::from),
            Self::INT64 => self.only(&self.int64s, i64::from_le_bytes).map(|whole| whole as f64),
            Self::BFLOAT16 => half_bits().map(|bits| widen(f32::from_bits(u32::from(bits) << 16))),
            Self::HALF => half_bits().map(from_half),
            _ => None,
        }
    }

    /// Returns the tensor's element, if it has exactly one.
    fn only<T: Copy, const N: usize>(&self, list: &[T], decode: fn([u8; N]) -> T) -> Option<T> {
        match list {
            [element] => Some(*element),
            _ => self.content.as_slice().try_into().ok().map(decode),
        }
    }
}

/// Converts to the shortest decimal that has the same 32 bits, so that 0.1 is not reported as
/// 0.10000000149011612.
fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::from(number))
}

/// Decodes an IEEE 754 half: one bit of sign, five of exponent and ten of fraction.
fn from_half(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff) / 1024.0;
    let magnitude = match i32::from(bits >> 10 & 0x1f) {
        0 => fraction * 2_f64.powi(-14),
        0x1f if fraction == 0.0 => f64::INFINITY,
        0x1f => f64::NAN,
        exponent => (1.0 + fraction) * 2_f64.powi(exponent - 15),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
