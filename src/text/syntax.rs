//! The spelling of names, strings and types, which the printer and the parser share.

use std::borrow::Cow;
use std::fmt::Display;

use crate::files::printable;
use crate::ir::{Declared, DeclaredDim, Facts};
use crate::tensor::DType;

/// The kinds of attribute, from number 1 in ONNX.
pub const ATTRIBUTE_KINDS: [&str; 14] = [
    "float",
    "int",
    "string",
    "tensor",
    "graph",
    "floats",
    "ints",
    "strings",
    "tensors",
    "graphs",
    "sparse_tensor",
    "sparse_tensors",
    "type",
    "types",
];

/// The length of the name or number that `text` starts with.
pub fn word_len(text: &str) -> usize {
    let mut rest = text.as_bytes();
    loop {
        rest = match rest {
            [b'/', b'/', ..] | [b'-', b'>', ..] => break,
            // Any other colon introduces a type.
            [b':', b':' | b'0'..=b'9', rest @ ..] => rest,
            [byte, rest @ ..] if byte.is_ascii_alphanumeric() || b"_./-+".contains(byte) => rest,
            _ => break,
        };
    }
    text.len() - rest.len()
}

/// A name, in quotes unless it is a word.
pub fn name(name: &str) -> Cow<'_, str> {
    if matches!(name, "" | "_") || word_len(name) < name.len() { quoted(name).into() } else { name.into() }
}

pub fn quoted(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::from('"');
    for chunk in bytes.as_ref().utf8_chunks() {
        text += &printable(&chunk.valid().replace('\\', r"\\").replace('"', "\\\""));
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text + "\""
}

/// JSON that can neither end a page's script nor steer a terminal.
pub fn safe_json(json: serde_json::Result<String>) -> String {
    let json = json.expect("outlines and reports have only strings for keys");
    let is_unsafe = |c: char| c == '<' || (c > '~' && printable(&c.to_string()).starts_with('\\'));
    json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        if is_unsafe(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
        safe
    })
}

/// The shortest spelling that reads back as `value`, always with a point or an exponent.
pub fn float(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", joined(items, ","))
}

/// The length of the size or expression that `text` starts with, up to the last point where its brackets balance.
pub fn dim_len(text: &str) -> usize {
    let (mut depth, mut len) = (0_usize, 0);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b',' if depth > 0 => {}
            b'/' if !text[index..].starts_with("//") => {}
            _ if byte.is_ascii_alphanumeric() || b"_.?*+-".contains(&byte) => {}
            _ => break,
        }
        if depth == 0 {
            len = index + 1;
        }
    }
    len
}

fn dim(text: String) -> String {
    if text.is_empty() || dim_len(&text) < text.len() { quoted(text) } else { text }
}

fn tensor_type(dtype: Option<DType>, dims: Option<impl Iterator<Item = String>>) -> String {
    dtype.map_or("?".to_owned(), |dtype| dtype.to_string()) + &dims.map(list).unwrap_or_default()
}

pub fn inferred_type(facts: &Facts) -> String {
    tensor_type(facts.dtype, facts.shape.as_ref().map(|shape| shape.iter().map(|size| dim(size.to_string()))))
}

pub fn declared_type(declared: &Declared) -> String {
    let size = |declared: &DeclaredDim| match (declared.size, &declared.name) {
        (Some(size), _) => size.to_string(),
        (_, Some(name)) if name.parse::<i64>().is_ok() => quoted(name),
        (_, Some(name)) => dim(name.clone()),
        (None, None) => "?".to_owned(),
    };
    tensor_type(declared.tensor.as_ref().map(|tensor| tensor.dtype), declared.shape().map(|dims| dims.iter().map(size)))
}
