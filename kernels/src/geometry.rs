//! How a convolution's input is cut into patches and bands.

use core::ops::Range;

/// How a convolution is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// One inner product for each output.
    Direct,
    /// Winograd's F(4x4, 3x3), for a 3 by 3 kernel at stride 1: a quarter of the products, four times the weights.
    Winograd,
}

impl Method {
    /// Results come out multiplied by two to this power.
    pub const fn extra_bits(self) -> u32 {
        match self {
            Self::Direct => 0,
            Self::Winograd => 2,
        }
    }

    /// Output pixels along one side of a patch.
    pub(crate) const fn tile(self) -> usize {
        match self {
            Self::Direct => 1,
            Self::Winograd => 4,
        }
    }
}

/// A square convolution over a map laid out `[image][y][x][channel]`.
///
/// A *patch* is the input, `[y][x][channel]`, of one output pixel, or of 4 by 4 pixels with [`Method::Winograd`].
/// A *band* is one row of patches of one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Images in the map.
    pub batch: usize,
    /// Rows of an input image.
    pub height: usize,
    /// Columns of an input image.
    pub width: usize,
    /// Input channels.
    pub channels: usize,
    /// The side of the kernel.
    pub kernel: usize,
    /// Input pixels from one output pixel to the next.
    pub stride: usize,
    /// Zeroes on each side of an image.
    pub padding: usize,
    /// How it is computed.
    pub method: Method,
}

/// Where a patch lies in its map. Coordinates count the padding.
#[derive(Clone, Copy)]
pub(crate) struct Corner {
    image: usize,
    y: usize,
    x: usize,
}

impl Geometry {
    /// A row-major matrix, with each row a band of one patch.
    pub fn matrix(rows: usize, width: usize) -> Self {
        Self {
            batch: rows,
            height: 1,
            width: 1,
            channels: width,
            kernel: 1,
            stride: 1,
            padding: 0,
            method: Method::Direct,
        }
    }

    /// The height and width of an output image.
    pub fn output_size(&self) -> [usize; 2] {
        [self.height, self.width]
            .map(|size| (size + 2 * self.padding + self.stride).saturating_sub(self.kernel) / self.stride)
    }

    /// Bands in the whole batch.
    pub fn bands(&self) -> usize {
        self.batch * self.bands_per_image()
    }

    /// Patches in each band.
    pub fn patches_per_band(&self) -> usize {
        self.output_size()[1].div_ceil(self.method.tile())
    }

    /// Words in a patch.
    pub fn patch_len(&self) -> usize {
        self.side() * self.row_len()
    }

    /// Output pixels of each patch, counting those that overhang the image.
    pub fn pixels_per_patch(&self) -> usize {
        self.method.tile().pow(2)
    }

    /// The output pixels that these bands cover, numbered through the whole batch.
    pub fn pixels(&self, bands: Range<usize>) -> Range<usize> {
        let ([height, width], per_image) = (self.output_size(), self.bands_per_image().max(1));
        let first = |band| (band / per_image * height + band % per_image * self.method.tile()) * width;
        first(bands.start)..first(bands.end)
    }

    fn bands_per_image(&self) -> usize {
        self.output_size()[0].div_ceil(self.method.tile())
    }

    /// Input pixels along one side of a patch.
    pub(crate) fn side(&self) -> usize {
        self.kernel + self.method.tile() - 1
    }

    /// Words in one row of a patch.
    pub(crate) fn row_len(&self) -> usize {
        self.side() * self.channels
    }

    /// Panics unless `map` and `bands` fit this geometry.
    pub(crate) fn check(&self, map: &[u64], bands: &Range<usize>) {
        let len = [self.height, self.width, self.channels].into_iter().try_fold(self.batch, usize::checked_mul);
        assert_eq!(Some(map.len()), len, "the map does not fit the geometry");
        assert!(bands.end <= self.bands(), "no such band");
        assert!(
            self.method == Method::Direct || (self.kernel, self.stride) == (3, 1),
            "Winograd needs 3x3 at stride 1"
        );
    }

    /// The patches of these bands, in order.
    pub(crate) fn corners(&self, bands: Range<usize>) -> impl Iterator<Item = Corner> + use<> {
        let (down, across, step) = (self.bands_per_image(), self.patches_per_band(), self.stride * self.method.tile());
        bands.flat_map(move |band| {
            let (image, y) = (band / down, band % down * step);
            (0..across).map(move |patch| Corner { image, y, x: patch * step })
        })
    }

    /// For a patch with no padding, the index of its first word in the map and the distance between its rows.
    #[inline(always)]
    pub(crate) fn inner_rows(&self, corner: Corner) -> Option<(usize, usize)> {
        let [(top, first), (bottom, _)] = [self.row(corner, 0), self.row(corner, self.side() - 1)];
        (top.len().min(bottom.len()) == self.row_len()).then_some((first, self.width * self.channels))
    }

    /// The words of a patch's row that are not padding, and the index of the first in the map.
    #[inline(always)]
    pub(crate) fn row(&self, corner: Corner, row: usize) -> (Range<usize>, usize) {
        let y = (corner.y + row).wrapping_sub(self.padding);
        let start = self.padding.saturating_sub(corner.x);
        let end = (self.padding + self.width).saturating_sub(corner.x).min(self.side());
        if y >= self.height || start >= end {
            return (0..0, 0);
        }
        let pixel = (corner.image * self.height + y) * self.width + corner.x + start - self.padding;
        (start * self.channels..end * self.channels, pixel * self.channels)
    }
}
