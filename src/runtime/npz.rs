//! Reading inputs from NumPy's `.npz` archives.

use std::io::{Cursor, Read};

use anyhow::{Context, Result};

use super::Tensors;
use crate::pack::npy;

/// The most bytes that the arrays of one archive may unpack to.
const LARGEST: u64 = 1 << 31;

pub fn read(file: &[u8]) -> Result<Tensors> {
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).ok().context("it is not an .npz archive")?;
    let (mut tensors, mut budget) = (Tensors::new(), LARGEST);
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let (size, mut contents) = (entry.size(), Vec::new());
        budget = budget.checked_sub(size).context("its arrays pass 2 GiB")?;
        let array =
            entry.take(size).read_to_end(&mut contents).map_err(Into::into).and_then(|_| npy::read(contents.into()));
        tensors.push((name.to_owned(), array.with_context(|| format!("array {name}"))?));
    }
    Ok(tensors)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn only_array(descr: &str, is_fortran: &str, shape: &str, data: &[u8]) -> crate::tensor::Tensor {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {is_fortran}, 'shape': {shape}, }}\n");
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
        let len = (header.len() as u16).to_le_bytes();
        archive.write_all(&[npy::MAGIC, &[1, 0], &len, header.as_bytes(), data].concat()).unwrap();
        read(archive.finish().unwrap().get_ref()).unwrap().remove(0).1
    }

    #[test]
    fn arrays_are_read_in_either_order_of_axes_and_of_bytes() {
        let (rows, columns) = ([1_i64, 2, 3, 4, 5, 6], [1_i64, 4, 2, 5, 3, 6]);
        for array in [
            only_array("<i8", "False", "(2, 3)", &rows.map(i64::to_le_bytes).concat()),
            only_array(">i8", "True", "(2, 3)", &columns.map(i64::to_be_bytes).concat()),
            only_array("|u1", "True", "(2, 3)", &columns.map(|value| value as u8)),
        ] {
            assert_eq!((array.dims(), array.to_i64().unwrap()), (&[2, 3][..], rows.to_vec()));
        }
        assert_eq!(only_array("<f4", "True", "(0, 3)", &[]).dims(), [0, 3]);
        assert_eq!(only_array("|b1", "True", "()", &[1]).to_i64().unwrap(), [1]);
    }
}
