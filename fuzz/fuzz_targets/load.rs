//! The ONNX reader, shape inference, dumps and the writer.

#![no_main]

use nchwc_opt::Model;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(model) = Model::from_bytes(data.to_vec()) {
        nchwc_opt_fuzz::dump(&model);
        nchwc_opt_fuzz::write_and_read(&model);
    }
});
