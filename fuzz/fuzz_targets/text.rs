//! The parser of the text form.

#![no_main]

use nchwc_opt::Model;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(model) = Model::from_text(text) {
        nchwc_opt_fuzz::dump(&model);
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    nchwc_opt_fuzz::mutate_words(data, size, max_size, seed)
});
