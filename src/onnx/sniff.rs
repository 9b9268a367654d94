//! Naming what a file is, when it is not an ONNX model.

/// Signatures, by the offset at which they stand.
const SIGNATURES: [(usize, &[u8], &str); 10] = [
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export it with torch.onnx.export"),
    (0, b"\x80\x02\x8a", "a PyTorch checkpoint; export it with torch.onnx.export"),
    (0, b"\x1f\x8b", "gzip-compressed; decompress it first"),
    (0, b"\x89HDF", "an HDF5 or Keras file; convert it with tf2onnx"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it with tf2onnx"),
    (4, b"ORTM", "in ONNX Runtime's .ort format; use the .onnx file that it was made from"),
    (4, b"\0\0\0\0{", "a safetensors file, which holds weights but no graph"),
];

/// What `bytes` are instead, to follow "it is".
pub fn identify(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let signed = SIGNATURES.iter().find(|(at, magic, _)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(magic)));
    match signed {
        Some(signature) => Some(signature.2),
        None if bytes.is_empty() => Some("empty"),
        None if text.starts_with(b"<") => Some("an HTML or XML page, perhaps from a failed download"),
        None => None,
    }
}
