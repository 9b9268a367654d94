//! The whole rewrite. An input is two bytes of options, then a model as text or as an ONNX file.

#![no_main]

use nchwc_opt::{Goal, Model, Options, OrtVersion, Target, Weights};

fn options(bits: u16) -> Options {
    let field = |first: u16, width: u16| usize::from(bits >> first) % (1 << width);
    let mut options = Options::default();
    options.target = [Target::Avx2, Target::Avx512, Target::Portable, Target::Onnx][field(0, 2)];
    options.cost_model = field(2, 1) == 1;
    options.min_ort = [OrtVersion::OLDEST, OrtVersion::new(1, 32)][field(3, 1)];
    options.optimize_for = [Goal::Speed, Goal::Size][field(4, 1)];
    options.freeze_initializers = field(5, 1) == 1;
    options.weights = [Weights::Auto, Weights::Auto, Weights::F32, Weights::F16][field(8, 2)];
    options.cores = [1, 2, 4, 16][field(10, 2)];
    options.source_target = [None, Some(Target::Avx2)][field(12, 1)];
    options
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((bits, file)) = data.split_first_chunk() else { return };
    let from_text = str::from_utf8(file).ok().and_then(|text| Model::from_text(text).ok());
    // A text goes through a file, as only what the reader accepts reaches the passes of the tool.
    let file = from_text.and_then(|model| model.to_bytes().ok()).unwrap_or_else(|| file.to_vec());
    if let Ok(mut model) = Model::from_bytes(file)
        && nchwc_opt::optimize(&mut model, &options(u16::from_le_bytes(*bits))).is_ok()
    {
        nchwc_opt_fuzz::write_and_read(&model);
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    nchwc_opt_fuzz::mutate_words(data, size, max_size, seed)
});
