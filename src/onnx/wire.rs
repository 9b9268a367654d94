//! Decoding a message while keeping the fields that the schema leaves out.

use anyhow::{Result, bail, ensure};
use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto;
use crate::ir::Extra;

/// A message's name, and the fields of it that the tool can keep or safely drop.
pub struct Known(pub &'static str, pub &'static [u32]);

const OPSET: Known = Known("OperatorSetIdProto", &[1, 2]);
const ENTRY: Known = Known("StringStringEntryProto", &[1, 2]);
const SHAPE: Known = Known("TensorShapeProto", &[1]);

impl Known {
    /// The first other field in the encoded `fields`.
    pub fn stranger(&self, mut fields: &[u8]) -> Option<u32> {
        loop {
            let (field, wire_type) = decode_key(&mut fields).ok()?;
            if !self.1.contains(&field) {
                return Some(field);
            }
            skip_field(wire_type, field, &mut fields, DecodeContext::default()).ok()?;
        }
    }

    pub fn check(&self, fields: &[u8]) -> Result<()> {
        let Some(field) = self.stranger(fields) else { return Ok(()) };
        bail!("field {field} of {} is unknown to this release, and might be lost", self.0)
    }
}

pub trait Schema: Message + Default {
    /// The field numbers in `proto/onnx.proto`.
    const FIELDS: &[u32];
    /// Those of singular messages that are declared as bytes. A second one would replace the first, not merge.
    const NESTED: &[u32] = &[];
    /// Those that hold a small message which prost decodes, with that message's name and fields.
    const SMALL: &[(u32, Known)] = &[];

    /// Takes a length-delimited field without prost, if that is faster.
    fn adopt(&mut self, _field: u32, _payload: &[u8], _message: &Bytes) -> bool {
        false
    }
}

macro_rules! schemas {
    ($($message:ident: $fields:tt $nested:tt $small:tt)*) => {
        $(impl Schema for proto::$message {
            const FIELDS: &[u32] = &$fields;
            const NESTED: &[u32] = &$nested;
            const SMALL: &[(u32, Known)] = &$small;
        })*
    };
}

schemas! {
    ModelProto: [1, 7, 8, 14, 20, 25] [7] [(8, OPSET), (14, ENTRY)]
    FunctionProto: [1, 4, 5, 6, 7, 9, 10, 11, 13] [] [(9, OPSET)]
    GraphProto: [1, 2, 5, 11, 12, 13, 15] [] []
    NodeProto: [1, 2, 3, 4, 5, 7, 8] [] []
    AttributeProto: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 20, 21, 22] [5, 6, 22] []
    SparseTensorProto: [1, 2, 3] [1, 2] []
    ValueInfoProto: [1, 2] [2] []
    TypeProto: [1] [1] []
    TensorTypeProto: [1, 2] [] [(2, SHAPE)]
    DimensionProto: [1, 2] [] []
}

impl Schema for proto::TensorProto {
    const FIELDS: &[u32] = &[1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14];
    const SMALL: &[(u32, Known)] = &[(13, ENTRY)];

    /// Packed `float_data` and `double_data` have the layout of `raw_data`, so they are used in place too.
    fn adopt(&mut self, field: u32, payload: &[u8], message: &Bytes) -> bool {
        let fits = matches!((field, self.data_type()), (4, 1) | (10, 11));
        let is_first = self.raw_data.is_none() && self.float_data.is_empty() && self.double_data.is_empty();
        if fits && is_first {
            self.raw_data = Some(message.slice_ref(payload));
        }
        fits && is_first
    }
}

/// The message, and its other fields.
pub fn split<M: Schema>(bytes: &Bytes) -> Result<(M, Extra)> {
    const DAMAGED: &str = "it is truncated or damaged";
    let (mut message, mut extra, mut seen) = (M::default(), Vec::new(), 0_u32);
    let mut rest = bytes.clone();
    while rest.has_remaining() {
        let start = bytes.len() - rest.len();
        let mut after = &bytes[start..];
        let Ok((field, wire_type)) = decode_key(&mut after) else { bail!(DAMAGED) };
        let mut body = after;
        ensure!(skip_field(wire_type, field, &mut after, DecodeContext::default()).is_ok(), DAMAGED);
        let end = bytes.len() - after.len();
        body = &body[..body.len() - after.len()];

        if M::NESTED.contains(&field) {
            ensure!(seen & 1 << field == 0, "field {field} of a message is given twice");
            seen |= 1 << field;
        }
        let is_delimited = wire_type == WireType::LengthDelimited && decode_varint(&mut body).is_ok();
        M::SMALL.iter().filter(|small| is_delimited && small.0 == field).try_for_each(|small| small.1.check(body))?;
        if !M::FIELDS.contains(&field) {
            extra.extend_from_slice(&bytes[start..end]);
        } else if !(is_delimited && message.adopt(field, body, bytes)) {
            message.merge((&mut rest).take(end - start))?;
            continue;
        }
        rest.advance(end - start);
    }
    Ok((message, extra.into()))
}
