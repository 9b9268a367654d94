//! What the fuzz targets share.

use nchwc_opt::{DumpFormat, DumpOptions, Model};

/// Prints `model` in every format.
pub fn dump(model: &Model) {
    for format in [DumpFormat::Text, DumpFormat::Json, DumpFormat::Dot] {
        let mut options = DumpOptions::default();
        options.format = format;
        model.dump(&options);
    }
}

/// Checks that what is written for `model` can be read again.
pub fn write_and_read(model: &Model) {
    if let Ok(bytes) = model.to_bytes() {
        Model::from_bytes(bytes).expect("a written model loads");
    }
}

const EDGES: [&str; 14] = [
    "0",
    "1",
    "2",
    "3",
    "8",
    "-1",
    "-2",
    "-5",
    "65536",
    "2147483647",
    "4294967296",
    "4611686018427387904",
    "9223372036854775807",
    "-9223372036854775808",
];

/// Mutates the first `size` bytes of `data` and returns the new size. Changing bytes mostly breaks the syntax of a text,
/// so three times in four a number becomes an edge case, or a word becomes another that starts in the same way.
pub fn mutate_words(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut state = u64::from(seed);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let is_text = str::from_utf8(data[..size].get(2..).unwrap_or_default()).is_ok();
    if !is_text || size == 0 || below(4) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }

    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let kind = |word: &[u8]| (is_letter(&word[0]), word[0].is_ascii_lowercase(), word[0].is_ascii_uppercase());
    let mut words: Vec<&[u8]> = data[..size].chunk_by(|a, b| is_letter(a) == is_letter(b)).collect();
    let place = below(words.len());
    let alike: Vec<&[u8]> = match kind(words[place]) {
        (true, false, false) => EDGES.map(str::as_bytes).into(),
        wanted => words.iter().copied().filter(|word| kind(word) == wanted).collect(),
    };
    words[place] = alike[below(alike.len())];

    let text = words.concat();
    let size = text.len().min(max_size);
    data[..size].copy_from_slice(&text[..size]);
    size
}
