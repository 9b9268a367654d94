//! Packed layouts against their index formulas, and the `pack` and `unpack` commands.

use half::f16;
use nchwc_opt::Model;
use nchwc_opt::pack::{Array, Filters, Layout, Precision};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use safetensors::SafeTensors;
use serde_json::{Value, json};

fn layout(name: &str) -> Layout {
    name.parse().unwrap()
}

/// 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Array {
    let values: Vec<f32> = (1..=shape.iter().product()).map(|value: usize| value as f32).collect();
    Array::new(shape, &values).unwrap()
}

/// The one line that `result` fails with.
fn message<T: std::fmt::Debug>(result: anyhow::Result<T>) -> String {
    let message = format!("{:#}", result.unwrap_err());
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// Packs a tensor whose axes `axes` have `sizes` and are stored in `order`, in both precisions, and unpacks it.
/// `formula` gives the index along `axes` that an index into `packed_shape` holds.
fn check<const N: usize>(
    layout: &Layout,
    (axes, sizes, order): (&str, [usize; 4], &str),
    packed_shape: [usize; N],
    formula: impl Fn([usize; N]) -> [usize; 4],
) {
    let stored_axes = || order.chars().map(|axis| axes.find(axis).unwrap());
    let shape: Vec<usize> = stored_axes().map(|axis| sizes[axis]).collect();
    let source = counting(&shape);
    let element = |mut flat: usize| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            (index[axis], flat) = (flat % packed_shape[axis], flat / packed_shape[axis]);
        }
        let index = formula(index);
        let is_real = index.iter().zip(sizes).all(|(&at, size)| at < size);
        if is_real { 1.0 + stored_axes().fold(0, |flat, axis| flat * sizes[axis] + index[axis]) as f32 } else { 0.0 }
    };
    let expected: Vec<f32> = (0..packed_shape.iter().product()).map(element).collect();
    for precision in [Precision::F32, Precision::F16] {
        let round = |value: &f32| if precision == Precision::F16 { f16::from_f32(*value).to_f32() } else { *value };
        let packed = layout.pack(&source, Some(order), precision).unwrap();
        assert_eq!((packed.shape(), packed.precision()), (&packed_shape[..], precision));
        assert!(packed.to_f32().into_iter().eq(expected.iter().map(round)), "{layout} from {order} {shape:?}");
        let unpacked = layout.unpack(&packed, &shape, Some(order)).unwrap();
        assert_eq!((unpacked.shape(), unpacked.precision()), (&shape[..], Precision::F32));
        assert!(unpacked.to_f32().into_iter().eq(source.to_f32().iter().map(round)), "{layout} to {order} {shape:?}");
    }
}

fn check_phwc4(sizes @ [b, h, w, c]: [usize; 4], order: &str) {
    check(&layout("phwc4"), ("bhwc", sizes, order), [b, c.div_ceil(4), h, w, 4], |[b, p, h, w, k]| {
        [b, h, w, 4 * p + k]
    });
}

fn check_phwo4i4(sizes @ [o, height, width, i]: [usize; 4], order: &str, flip: bool) {
    let layout = if flip { layout("phwo4i4").flipped().unwrap() } else { layout("phwo4i4") };
    check(
        &layout,
        ("ohwi", sizes, order),
        [o.div_ceil(4), height, width, i.div_ceil(4), 4, 4],
        |[p, h, w, q, a, b]| {
            let (h, w) = if flip { (height - 1 - h, width - 1 - w) } else { (h, w) };
            [4 * p + a, h, w, 4 * q + b]
        },
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn phwc4([b, h, w, c] in [1..4_usize, 1..18, 1..18, 1..20]) {
        check_phwc4([b, h, w, c], "bhwc");
        check_phwc4([b, h, w, c], "bchw");
        check_phwc4([1, h, w, c], "hwc");
    }

    #[test]
    fn phwo4i4(sizes in [1..20_usize, 1..6, 1..6, 1..40], flip: bool) {
        for order in ["ohwi", "ihwo", "oihw"] {
            check_phwo4i4(sizes, order, flip);
        }
    }

    #[test]
    fn piohw4(sizes @ [o, h, w, i] in [1..7_usize, 1..6, 1..6, 1..40]) {
        for names in [("ohwi", sizes, "ohwi"), ("mhwi", sizes, "hwim")] {
            let formula = |[p, h, w, k]: [usize; 4]| [(4 * p + k) % o, h, w, (4 * p + k) / o];
            check(&layout("piohw4"), names, [(o * i).div_ceil(4), h, w, 4], formula);
        }
    }

    #[test]
    fn blocked_activations(sizes @ [n, c, h, w] in [1..3_usize, 1..40, 1..12, 1..12], block in 1..20_usize) {
        for (name, order) in [(format!("nchwc{block}"), "nchw"), (format!("nChw{block}c"), "nhwc")] {
            let formula = |[n, p, h, w, k]: [usize; 5]| [n, block * p + k, h, w];
            check(&layout(&name), ("nchw", sizes, order), [n, c.div_ceil(block), h, w, block], formula);
        }
    }

    #[test]
    fn blocked_filters(sizes @ [o, i, h, w] in [1..36_usize, 1..36, 1..4, 1..4], b in 1..18_usize) {
        let (names, outer_o, outer_i) = (("oihw", sizes, "oihw"), o.div_ceil(b), i.div_ceil(b));
        for name in [format!("OIHW{b}i{b}o"), format!("OIhw{b}i{b}o")] {
            check(&layout(&name), names, [outer_o, outer_i, h, w, b, b], |[p, q, h, w, i, o]| [b * p + o, b * q + i, h, w]);
        }
        check(&layout(&format!("OIHW{b}o")), names, [outer_o, i, h, w, b], |[p, i, h, w, o]| [b * p + o, i, h, w]);
        check(&layout(&format!("Ohwi{b}o")), names, [outer_o, h, w, i, b], |[p, h, w, i, o]| [b * p + o, i, h, w]);
    }

    #[test]
    fn other_tags(sizes @ [a, b, c, d] in [1..20_usize, 1..20, 1..4, 1..4]) {
        let twice = |[p, q, h, w, i, o, j]: [usize; 7]| [8 * p + o, 6 * q + 2 * i + j, h, w];
        check(&layout("OIhw3i8o2i"), ("oihw", sizes, "hwio"), [a.div_ceil(8), b.div_ceil(6), c, d, 3, 8, 2], twice);
        let by_letter = |[a, d, p, c, k]: [usize; 5]| [a, 8 * p + k, c, d];
        check(&layout("adBc8b"), ("abcd", sizes, "abcd"), [a, d, b.div_ceil(8), c, 8], by_letter);
        check(&layout("hwio"), ("oihw", sizes, "oihw"), [c, d, b, a], |[h, w, i, o]| [o, i, h, w]);
    }

    #[test]
    fn any_name_is_refused_or_round_trips(name in "(nChw|OIhw|gOIw|aB|nchwc|[a-zA-Zé]{0,4})([0-9]{0,2}[bcgioé]?){0,2}") {
        match name.parse::<Layout>() {
            Ok(layout) => {
                let fits = |rank: usize| layout.pack(&counting(&vec![2; rank]), None, Precision::F32).ok().zip(Some(vec![2; rank]));
                let (packed, shape) = (1..7).find_map(fits).unwrap();
                prop_assert_eq!(layout.unpack(&packed, &shape, None).unwrap().to_f32(), counting(&shape).to_f32());
            }
            refused => prop_assert!(!message(refused).is_empty()),
        }
    }
}

#[test]
fn axes_longer_than_a_tile() {
    check_phwc4([1, 2, 17_001, 5], "bhwc");
    check_phwo4i4([5, 2, 1, 17_001], "ohwi", true);
}

#[test]
fn float16_rounds_to_nearest_even() {
    let values = Array::new(&[4], &[2049.0, 2051.0, 65520.0, 1e-8]).unwrap();
    assert_eq!(layout("a").pack(&values, None, Precision::F16).unwrap().to_bytes(), [0, 0x68, 2, 0x68, 0, 0x7c, 0, 0]);
}

#[test]
fn bad_names_say_what_is_wrong() {
    for (name, cause) in [
        ("phwc5", "expected phwc4"),
        ("nchh", "expected phwc4"),
        ("OIHWBiBo", "needs a block size"),
        ("nChw8", "a size and one of the axes nchw, not \"8\""),
        ("nChw8o", "not \"8o\""),
        ("OIhw8i", "no block such as 8o"),
        ("nChw0c", "1 to 65536"),
        ("nchwc99999999999999999999999", "1 to 65536"),
        ("nChw1c1c1c1c1c1c1c1c1c", "at most 8"),
    ] {
        let message = message(name.parse::<Layout>());
        assert!(message.contains(cause), "{name}: {message}");
    }
}

#[test]
fn misfits_give_both_sizes() {
    let (phwc4, packed) = (layout("phwc4"), counting(&[1, 2, 5, 7, 4]));
    let unpack = |shape: &[usize]| phwc4.unpack(&packed, shape, None);
    assert_eq!(
        message(unpack(&[1, 5, 7, 9])),
        "phwc4 packs nhwc [1, 5, 7, 9] as [1, 3, 5, 7, 4], 420 elements, but the array is [1, 2, 5, 7, 4], 280 elements"
    );
    assert!(message(unpack(&[1, 7, 5, 6])).contains("as [1, 2, 7, 5, 4]"));
    assert!(message(unpack(&[1, usize::MAX, 5, 6])).contains("too large"));
    assert!(message(unpack(&[1, 0, 5, 6])).contains("no elements"));
    assert_eq!(
        phwc4.unpack(&counting(&[280]), &[1, 5, 7, 6], None).unwrap().to_f32(),
        unpack(&[1, 5, 7, 6]).unwrap().to_f32()
    );

    let pack = |order: &str| phwc4.pack(&counting(&[2, 3]), Some(order), Precision::F32);
    assert_eq!(message(pack("bhwc")), "bhwc has 4 axes, but the shape [2, 3] has 2");
    assert_eq!(message(pack("oi")), "phwc4 takes the axes nhwc in any order, not \"oi\"");
    assert!(
        message(layout("aB65536b").pack(&counting(&[8192, 1]), None, Precision::F32))
            .contains("8192 elements to 536870912")
    );
    assert!(message(Array::new(&[2, 3], &[0.0])).contains("6 elements, but there are 1"));
    assert!(message(phwc4.flipped()).contains("only filters"));
}

fn npy(descr: &str, fortran_order: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &Vec::from_iter(data)].concat()
}

#[test]
fn every_float_encoding_is_read() {
    let (rows, columns) = ([1_f32, 2., 3., 4., 5., 6.], [1_f32, 4., 2., 5., 3., 6.]);
    for file in [
        npy("'<f4'", "False", "(2, 3)", rows.map(f32::to_le_bytes).concat()),
        npy("'>f4'", "False", "(2, 3)", rows.map(f32::to_be_bytes).concat()),
        npy("'<f4'", "True", "(2, 3)", columns.map(f32::to_le_bytes).concat()),
        npy("'<f2'", "False", "(2, 3)", rows.map(|value| f16::from_f32(value).to_le_bytes()).concat()),
        npy("'>f8'", "True", "(2, 3)", columns.map(|value| f64::from(value).to_be_bytes()).concat()),
    ] {
        let array = Array::from_npy(file).unwrap();
        assert_eq!(Array::from_npy(array.to_npy()).unwrap().to_f32(), rows);
        assert_eq!(layout("Ab2a").pack(&array, None, Precision::F32).unwrap().to_f32(), columns);
    }
}

#[test]
fn bad_npy_files_are_refused() {
    for (file, cause) in [
        (Vec::new(), "not a NumPy"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff{".to_vec(), "cut short"),
        (npy("'<f4'", "Maybe", "(1,)", [0; 4]), "damaged"),
        (npy("'<f4'", "False", &"(".repeat(5000), []), "damaged"),
        (npy("'<f4'", "False", "(2, 3)", [0; 20]), "needs 24 bytes of data, but it has 20"),
        (npy("'<f4'", "False", "(4294967296, 4294967296)", []), "too large"),
        (npy("'<f4'", "False", "(0, 1000000000000)", []), "no elements"),
        (npy("'<i4'", "False", "(1,)", [0; 4]), "'<i4'; only float16"),
        (npy("[('a', '<f4')]", "False", "(1,)", [0; 4]), "records"),
    ] {
        let message = message(Array::from_npy(file));
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

/// A filter in the text form that counts from 1.
fn filter(shape: &[usize]) -> String {
    format!("float{shape:?}{{{}}}", counting(shape).to_f32().iter().map(f32::to_string).collect::<Vec<_>>().join(","))
}

fn network() -> Model {
    let (dense, depthwise, transposed) = (filter(&[6, 3, 2, 3]), filter(&[12, 1, 3, 3]), filter(&[12, 6, 2, 2]));
    Model::from_text(&format!(
        "graph main (x: float[1,3,16,16], w: float[2,4,1,1]) -> (y) {{
           a = Conv<strides=[2,1], pads=[0,1,0,2]>(x, {dense}, float[6]{{1,2,3,4,5,6}}) @dense
           b = Conv<group=6>(a, {depthwise}) @twin
           c = ConvTranspose<strides=[2,2]>(b, {transposed}) @twin
           d = Conv<group=2>(c, float[4,3,3,3]) @grouped
           y = Conv(d, w) @computed
         }}"
    ))
    .unwrap()
}

fn description(file: &[u8]) -> Value {
    serde_json::from_str(&SafeTensors::read_metadata(file).unwrap().1.metadata().as_ref().unwrap()["nchwc-opt"])
        .unwrap()
}

fn assert_holds(file: &[u8], key: &str, expected: &Array) {
    let found = SafeTensors::deserialize(file).unwrap().tensor(key).unwrap();
    assert_eq!((found.shape(), found.data()), (expected.shape(), &expected.to_bytes()[..]), "{key}");
}

#[test]
fn filters_take_the_first_layout_that_fits() {
    let flipped = layout("phwo4i4").flipped().unwrap();
    let filters = Filters::pack(&network(), &[flipped.clone(), layout("piohw4")], Precision::F32).unwrap();
    let file = filters.to_safetensors();
    let packed = |layout: &Layout, shape: [usize; 4], order| {
        layout.pack(&counting(&shape), Some(order), Precision::F32).unwrap()
    };
    assert_holds(&file, "dense.weight", &packed(&layout("phwo4i4"), [6, 3, 2, 3], "oihw"));
    assert_holds(&file, "dense.bias", &Array::new(&[8], &[1., 2., 3., 4., 5., 6., 0., 0.]).unwrap());
    assert_holds(&file, "twin.weight", &packed(&layout("piohw4"), [6, 2, 3, 3], "imhw"));
    assert_holds(&file, "twin.bias", &Array::new(&[12], &[0.0; 12]).unwrap());
    assert_holds(&file, "twin.weight.2", &packed(&flipped, [12, 6, 2, 2], "iohw"));

    let description = description(&file);
    let dense = json!({
        "name": "dense", "op": "Conv", "weight": "dense.weight", "bias": "dense.bias", "layout": "phwo4i4",
        "flipped": false, "order": "oihw", "shape": [6, 3, 2, 3], "inputs": 3, "outputs": 6, "group": 1,
        "kernel_shape": [2, 3], "strides": [2, 1], "dilations": [1, 1], "pads": [0, 1, 0, 2],
        "output_padding": [0, 0], "auto_pad": "NOTSET",
    });
    assert_eq!(description["convolutions"][0], dense);
    let misfits = "phwo4i4 needs groups of whole blocks, not 2 x (3 inputs, 2 outputs); \
                   piohw4 needs one input a group, not 2 x (3 inputs, 2 outputs)";
    let computed = "its filter or bias is not constant";
    assert_eq!(
        description["skipped"],
        json!([{ "name": "grouped", "reason": misfits }, { "name": "computed", "reason": computed }])
    );
    assert_eq!((filters.count(), filters.skipped().len()), (3, 2));
}

#[test]
fn batch_normalization_is_folded() {
    let model = Model::from_text(
        "graph main (x: float[1,2,4,4]) -> (y) {
           w = Constant<value=float[2,2,1,1]{1,2,3,4}>()
           a = Conv(x, w) @conv
           y = BatchNormalization<epsilon=1.0>(a, float[2]{4,6}, float[2]{1,2}, float[2]{5,7}, float[2]{3,3})
         }",
    );
    let file = Filters::pack(&model.unwrap(), &[layout("oihw")], Precision::F32).unwrap().to_safetensors();
    assert_holds(&file, "conv.weight", &Array::new(&[2, 2, 1, 1], &[2., 4., 9., 12.]).unwrap());
    assert_holds(&file, "conv.bias", &Array::new(&[2], &[-9., -19.]).unwrap());
}

#[test]
fn tags_with_groups_take_grouped_filters() {
    let layouts = ["Goihw8g", "gOIhw2i2o", "OIhw8i8o"].map(layout);
    let description = description(&Filters::pack(&network(), &layouts, Precision::F16).unwrap().to_safetensors());
    let records = description["convolutions"].as_array().unwrap().iter();
    let chosen: Value = records.map(|record| json!([record["layout"], record["order"], record["shape"]])).collect();
    let expected = json!([
        ["OIhw8i8o", "oihw", [6, 3, 2, 3]],
        ["Goihw8g", "goihw", [6, 2, 1, 3, 3]],
        ["OIhw8i8o", "iohw", [12, 6, 2, 2]],
        ["gOIhw2i2o", "goihw", [2, 2, 3, 3, 3]],
    ]);
    assert_eq!(chosen, expected);
}

#[cfg(feature = "cli")]
mod commands {
    use std::fs;

    use assert_cmd::Command;
    use tempfile::TempDir;

    use super::*;

    /// `x.npy` is large enough to be written in several pieces.
    fn folder() -> TempDir {
        let folder = TempDir::new().unwrap();
        counting(&[1, 101, 203, 6]).save(folder.path().join("x.npy")).unwrap();
        nchwc_opt::save(&network(), folder.path().join("model.onnx")).unwrap();
        folder
    }

    fn command(folder: &TempDir, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nchwc-opt"));
        command.current_dir(folder).args(line.split(' '));
        command
    }

    /// Returns standard error.
    fn run(folder: &TempDir, line: &str, code: i32) -> String {
        String::from_utf8(command(folder, line).assert().code(code).get_output().stderr.clone()).unwrap()
    }

    fn read(folder: &TempDir, name: &str) -> Vec<u8> {
        fs::read(folder.path().join(name)).unwrap()
    }

    #[test]
    fn a_tensor_round_trips_through_files_and_pipes() {
        let folder = folder();
        assert_eq!(run(&folder, "pack x.npy --layout phwc4 -o p.npy", 0), "[1, 101, 203, 6] -> [1, 2, 101, 203, 4]\n");
        assert_eq!(run(&folder, "unpack p.npy --layout phwc4 --shape 1,101,203,6 -o y.npy -q", 0), "");
        assert!(read(&folder, "x.npy") == read(&folder, "y.npy"));

        let options = "--from ihwo --layout phwo4i4 --flip --dtype f16";
        run(&folder, &format!("pack x.npy {options} -o half.npy"), 0);
        let piped =
            command(&folder, &format!("pack - {options} -o -")).write_stdin(read(&folder, "x.npy")).unwrap().stdout;
        let expected =
            layout("phwo4i4").flipped().unwrap().pack(&counting(&[1, 101, 203, 6]), Some("ihwo"), Precision::F16);
        assert!(piped == read(&folder, "half.npy") && piped == expected.unwrap().to_npy());
    }

    #[test]
    fn a_model_gives_the_same_bytes_as_the_library() {
        let folder = folder();
        let told = run(&folder, "pack model.onnx --layout phwo4i4 --layout piohw4 --dtype f16 -o w.safetensors", 0);
        assert!(told.starts_with("skipped grouped: ") && told.ends_with("packed 3 of 5 convolutions\n"), "{told}");
        let model = nchwc_opt::load(folder.path().join("model.onnx")).unwrap();
        let filters = Filters::pack(&model, &["phwo4i4", "piohw4"].map(layout), Precision::F16).unwrap();
        assert!(read(&folder, "w.safetensors") == filters.to_safetensors());
    }

    #[test]
    fn the_input_is_replaced_only_by_force() {
        let folder = folder();
        let before = read(&folder, "x.npy");
        assert!(run(&folder, "pack x.npy --layout phwc4 -o ./x.npy", 2).contains("--force"));
        assert!(read(&folder, "x.npy") == before);
        run(&folder, "pack x.npy --layout phwc4 -o ./x.npy --force", 0);
        assert!(run(&folder, "unpack x.npy --layout phwc4 --shape 1,101,203,6 -o x.npy", 2).contains("--force"));
        run(&folder, "unpack x.npy --layout phwc4 --shape 1,101,203,6 -o x.npy --force", 0);
        assert!(read(&folder, "x.npy") == before);
    }

    #[test]
    fn errors_name_the_cause_and_leave_nothing() {
        let folder = folder();
        for (line, cause) in [
            ("pack missing.npy --layout phwc4", "missing.npy: "),
            ("pack x.npy --layout phwc5", "expected phwc4"),
            ("pack x.npy --layout phwc4 --layout nchwc8", "one --layout"),
            ("pack x.npy --layout phwc4 --from hwc", "x.npy: hwc has 3 axes"),
            ("pack model.onnx --layout phwc4", "no layout for filters"),
            ("pack model.onnx --layout phwo4i4 --from ohwi", "--from is for tensors"),
            ("pack model.onnx --layout OIdhw8i8o", "none of its convolutions"),
            ("unpack model.onnx --layout phwc4 --shape 1,1,1,1", "model.onnx: it is not a NumPy"),
            ("unpack x.npy --layout phwc4 --shape 1,5,7,6", "280 elements, but the array is [1, 101, 203, 6]"),
        ] {
            let told = run(&folder, &format!("{line} -o out"), 2);
            assert!(told.contains(cause), "{line}: {told}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
        }
    }
}
