//! Layout names and `.npy` files. An input is a layout, a line of axes, and a file.

#![no_main]

use nchwc_opt::pack::{Array, Layout, Precision};

/// Padding may enlarge a tensor many thousand times, which is no fault but is slow.
const MOST_ELEMENTS: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(3, |&byte| byte == b'\n');
    let mut line = || parts.next().unwrap_or_default();
    let layout = String::from_utf8_lossy(line()).parse::<Layout>();
    let order = str::from_utf8(line()).ok().filter(|order| !order.is_empty());
    let Ok(array) = Array::from_npy(line().to_vec()) else { return };
    assert_eq!(Array::from_npy(array.to_npy()).expect("a written file loads").to_bytes(), array.to_bytes());

    let Ok(layout) = layout else { return };
    if let Ok(packed) = layout.pack(&array, order, array.precision())
        && packed.shape().iter().product::<usize>() <= MOST_ELEMENTS
    {
        let unpacked = layout.unpack(&packed, array.shape(), order).expect("what was packed unpacks");
        let bits = |array: &Array| array.to_f32().into_iter().map(f32::to_bits).collect::<Vec<_>>();
        assert_eq!(bits(&unpacked), bits(&array));
    }
    _ = layout.unpack(&array, &[1, 3, 2, 2], order);
    _ = layout.flipped().and_then(|layout| layout.pack(&array, order, Precision::F16));
});
