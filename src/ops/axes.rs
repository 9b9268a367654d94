//! Axes and permutations.

/// `axis` counted from the front, if a tensor of `rank` has it.
pub fn axis(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// Each of `axes` counted from the front, if they are valid and distinct.
pub fn distinct(axes: &[i64], rank: usize) -> Option<Vec<usize>> {
    let mut seen = vec![false; rank];
    axes.iter().map(|&given| axis(given, rank).filter(|&axis| !std::mem::replace(&mut seen[axis], true))).collect()
}

/// `items` as a Transpose by `perm` orders them.
pub fn permute<T: Clone>(items: &[T], perm: &[usize]) -> Vec<T> {
    perm.iter().map(|&axis| items[axis].clone()).collect()
}

pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

pub fn is_identity(perm: &[usize]) -> bool {
    perm.iter().copied().eq(0..perm.len())
}
