//! The reader of `--inputs`. An input is tried as an archive, and as the one array of an archive with a right checksum.

#![no_main]

use std::io::{Cursor, Write};

use nchwc_opt::runtime::is_npz;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    is_npz(data);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("x.npy", SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
    archive.write_all(data).unwrap();
    is_npz(archive.finish().unwrap().get_ref());
});
