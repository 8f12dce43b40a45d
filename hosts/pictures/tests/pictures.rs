//! Pictures as users save them, through the public API.

use std::fs;
use std::path::{Path, PathBuf};

use image::{Rgb, RgbImage};
use malod_pictures::{Mark, Picture, expand, is_input, output_names};
use tempfile::tempdir;

fn forms() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/forms")
}

fn picture(width: u32, height: u32, pixel: impl Fn(u32, u32) -> [u8; 3]) -> Picture {
    let folder = tempdir().unwrap();
    let path = folder.path().join("街 really a png.JPG");
    RgbImage::from_fn(width, height, |x, y| Rgb(pixel(x, y))).save_with_format(&path, image::ImageFormat::Png).unwrap();
    Picture::open(path).unwrap()
}

#[test]
fn every_form_and_orientation_gives_the_same_upright_pixels() {
    let paths = expand(&[forms()]);
    assert_eq!(paths.len(), 21);
    for path in paths.into_iter().map(Result::unwrap) {
        let picture = Picture::open(&path).unwrap();
        assert_eq!((picture.width(), picture.height()), (48, 32), "{path:?}");
        for (i, value) in picture.resized(2, 2).into_iter().enumerate() {
            assert!((value / 257).abs_diff(i as u16 / 3 * 85) <= 3, "{path:?}: sample {i} is {value}");
        }
    }
}

#[test]
fn a_file_cut_short_is_refused_in_one_line() {
    let folder = tempdir().unwrap();
    let cut = folder.path().join("two\nlines");
    for path in expand(&[forms()]).into_iter().map(Result::unwrap) {
        let bytes = fs::read(&path).unwrap();
        for length in [0, 1, 20, bytes.len() / 2, bytes.len() * 3 / 4] {
            fs::write(&cut, &bytes[..length]).unwrap();
            let message = Picture::open(&cut).expect_err(&format!("{path:?} at {length}")).to_string();
            assert!(message.contains("two\\nlines: ") && !message.contains('\n'), "{message}");
        }
    }
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("huge.bmp");
    let mut bytes = fs::read(forms().join("palette.bmp")).unwrap();
    bytes[18..26].copy_from_slice([20_000u32.to_le_bytes(); 2].as_flattened());
    fs::write(&path, bytes).unwrap();
    assert!(Picture::open(path).unwrap_err().cause.starts_with("20000x20000 is outside the limit"));
}

#[test]
fn resizing_uses_half_pixel_centres_without_antialiasing() {
    let reds = |samples: Vec<u16>| samples.into_iter().step_by(3).collect::<Vec<_>>();
    assert_eq!(reds(picture(2, 1, |x, _| [x as u8 * 255, 0, 0]).resized(1, 4)), [0, 16384, 49151, 65535]);
    assert_eq!(reds(picture(1, 6, |_, y| [if y == 1 { 255 } else { 0 }, 0, 0]).resized(2, 1)), [65535, 0]);
    assert_eq!(picture(1, 1, |_, _| [1, 2, 3]).resized(2, 2), [257, 514, 771].repeat(4));
}

/// The levels are those of `Image.resize` with `BILINEAR`.
#[test]
fn filtering_gives_pillows_levels() {
    let picture = picture(7, 5, |x, y| [(x * x * 31 + y * 97 + x * y * 13) as u8; 3]);
    let levels = |height, width| picture.filtered(height, width).iter().step_by(3).map(|v| v / 257).collect::<Vec<_>>();
    assert_eq!(levels(2, 3), [124, 126, 102, 148, 127, 128]);
    assert_eq!(
        levels(8, 9)[27..45],
        [164, 199, 189, 138, 77, 63, 84, 113, 131, 144, 185, 182, 136, 82, 75, 102, 137, 161]
    );
}

#[test]
fn boxes_are_outlined_and_captioned_even_past_the_edges() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.png");
    let marks = [[10.0, 30.0, 90.0, 60.0], [-5.0, 1e12, f64::NAN, 0.0]].map(|corners| Mark {
        corners,
        label: 7,
        caption: "é街".into(),
    });
    picture(1, 1, |_, _| [9; 3]).draw(&marks, &path).unwrap();
    picture(100, 100, |_, _| [9; 3]).draw(&marks, &path).unwrap();
    let drawn = image::open(path).unwrap().into_rgb8();
    let touched = [(10, 45), (89, 45), (50, 30), (50, 59), (50, 45), (90, 45)].map(|at| drawn[at] != Rgb([9; 3]));
    assert_eq!(touched, [true, true, true, true, false, false]);
    assert!((10..28).any(|x| drawn[(x, 23)] == Rgb([0; 3])));
}

#[test]
fn folders_yield_pictures_by_name_or_content() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    assert!(expand(&[at("")])[0].is_err());
    fs::create_dir(at("below")).unwrap();
    fs::copy(forms().join("grey.jpg"), at("below/unnamed")).unwrap();
    for name in ["empty.JPG", "notes.txt", "._empty.JPG"] {
        fs::write(at(name), "").unwrap();
    }
    let found: Vec<_> = expand(&[at(""), at("missing")]).into_iter().map(Result::unwrap).collect();
    assert_eq!(found, ["below/unnamed", "empty.JPG", "missing"].map(at));
}

#[test]
fn outputs_overwrite_neither_inputs_nor_each_other() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("a.png"), "input").unwrap();
    fs::write(at("b.png"), "an earlier output").unwrap();
    fs::hard_link(at("a.png"), at("a-2.png")).unwrap();
    let inputs = ["a.png", "x/a.jpg", "b.jpg", "B.bmp"].map(at);
    assert!(is_input(&at("a-2.png"), &inputs));
    for out in [at(""), at("new/..")] {
        assert_eq!(output_names(&inputs, &out), ["a-3.png", "a-4.png", "b.png", "B-2.png"].map(|name| out.join(name)));
    }
}
