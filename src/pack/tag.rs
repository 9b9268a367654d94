//! The names of layouts, and of orders of axes.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

use super::layout::{Kind, Layout};
use crate::tensor::Blocking;

/// The most elements in all the blocks of a layout, which bounds how much padding can enlarge a tensor.
const LARGEST_BLOCK: usize = 1 << 16;

/// The layouts of TensorFlow Lite's GPU delegate: name, kind, tag, and the order in which it holds plain tensors.
const NAMED: [(&str, Kind, &str, &str); 3] = [
    ("phwc4", Kind::Activation, "nChw4c", "nhwc"),
    ("phwo4i4", Kind::Filter, "OhwI4o4i", "ohwi"),
    ("piohw4", Kind::Depthwise, "Chw4c", "ohwi"),
];

/// The sets of axes that a tag may have, each in its plain order.
const AXES: [(Kind, &[&str]); 3] = [
    (Kind::Activation, &["nc", "ncw", "nchw", "ncdhw"]),
    (Kind::Filter, &["oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"]),
    (Kind::Abstract, &["a", "ab", "abc", "abcd", "abcde", "abcdef"]),
];

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        ensure!(
            !matches!(&*lower, "nchwc" | "oihwbibo" | "oihwbo"),
            "it needs a block size, as in nchwc8, OIHW8i8o or OIHW8o"
        );
        let own = lower.strip_prefix("nchwc").filter(|block| block.bytes().all(|byte| byte.is_ascii_digit()));
        let own = own.map(|block| format!("nChw{block}c"));
        let named = NAMED.iter().find(|entry| entry.0 == lower);
        let tag = named.map(|entry| entry.2).or(own.as_deref()).unwrap_or(name);

        let (outer, blocks) = tag.split_at(tag.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tag.len()));
        let axes = outer.to_ascii_lowercase();
        let (kind, plain) = named.map(|entry| (entry.1, entry.3)).or_else(|| classify(&axes)).context(
            "expected phwc4, phwo4i4, piohw4, nchwc8 with any block size, or a tag such as nChw8c or OIhw16i16o",
        )?;
        let blocking = Blocking { blocks: parse_blocks(blocks, &axes)?, ..Blocking::row_major(axes.len()) };
        let layout = Self { name: name.to_owned(), kind, axes, blocking, plain, is_flipped: false };

        // ONNX Runtime writes every axis as a capital. Among small letters, a capital promises a block.
        if outer.contains(|c: char| c.is_ascii_lowercase())
            && let Some(capital) =
                outer.chars().find(|&c| c.is_ascii_uppercase() && layout.blocks(c.to_ascii_lowercase()).count() == 0)
        {
            bail!(
                "the capital {capital} marks a blocked axis, but no block such as 8{} follows",
                capital.to_ascii_lowercase()
            );
        }
        Ok(layout)
    }
}

fn classify(axes: &str) -> Option<(Kind, &'static str)> {
    AXES.iter().find_map(|(kind, sets)| Some((*kind, *sets.iter().find(|plain| is_order_of(axes, plain))?)))
}

/// Whether `order` has each letter of `axes` once, and no other.
pub fn is_order_of(order: &str, axes: &str) -> bool {
    order.len() == axes.len() && axes.chars().all(|axis| order.contains(axis))
}

/// Reads `16i16o` as `(axis, size)` pairs.
fn parse_blocks(text: &str, axes: &str) -> Result<Vec<(usize, usize)>> {
    const MOST: usize = 8;
    let (mut blocks, mut elements) = (Vec::new(), 1_usize);
    for block in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let (digits, letter) = block.split_at(block.find(|c: char| !c.is_ascii_digit()).unwrap_or(block.len()));
        let axis = axes.find(&letter.to_ascii_lowercase()).filter(|_| !digits.is_empty() && !letter.is_empty());
        let axis = axis.with_context(|| format!("a block is a size and one of the axes {axes}, not {block:?}"))?;
        let size = digits.parse().unwrap_or(usize::MAX);
        elements = elements.saturating_mul(size);
        ensure!((1..=LARGEST_BLOCK).contains(&elements), "the blocks together must hold 1 to {LARGEST_BLOCK} elements");
        ensure!(blocks.len() < MOST, "there may be at most {MOST} blocks");
        blocks.push((axis, size));
    }
    Ok(blocks)
}
