//! Synthetic pictures that stand in for users' pictures during calibration.

/// The side of a probe in pixels.
pub const SIDE: usize = 96;

/// Photo-like, black, white, noise and stripes, each as rows of RGB bytes.
pub fn probes() -> [Vec<u8>; 5] {
    [
        paint(photo),
        paint(|_, _, _| 0),
        paint(|_, _, _| 255),
        paint(|x, y, channel| noise([x, y, channel, 0])),
        paint(stripes),
    ]
}

fn paint(colour: impl Fn(usize, usize, usize) -> u8) -> Vec<u8> {
    (0..SIDE * SIDE * 3).map(|index| colour(index / 3 % SIDE, index / 3 / SIDE, index % 3)).collect()
}

/// Patches and edges at every scale, as in a photograph.
fn photo(x: usize, y: usize, channel: usize) -> u8 {
    let octave = |side: usize, channel| i32::from(noise([(x + side / 3) / side, y / side, channel, side])) - 128;
    let shade: i32 = [1, 3, 7, 17, 41].map(|side| octave(side, 3)).iter().sum();
    (128 + shade / 3 + octave(29, channel) / 2).clamp(0, 255) as u8
}

/// Black and white bars, upright in the top half and level in the bottom half, finer on the left.
fn stripes(x: usize, y: usize, _: usize) -> u8 {
    let across = if y < SIDE / 2 { x } else { y };
    let width = if x < SIDE / 2 { 2 } else { 8 };
    (across / width % 2 * 255) as u8
}

/// A byte that looks random and is the same on every machine.
fn noise(position: [usize; 4]) -> u8 {
    let mix = |state: u64, &part: &usize| (state ^ state >> 29 ^ part as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (position.iter().fold(1, mix) >> 56) as u8
}
