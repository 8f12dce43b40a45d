//! Products with secret weights, at one matrix product a server.
//!
//! A server has its pair's half of the input, and the half of the weights that it shares with the server two away. It
//! sends their product, masked, to its mate. The mate checks random sums of its columns (Freivalds), for which that
//! other server gives it the same sums of the weights, blinded. `docs/security.md` has the argument.

use super::{
    jmp::{Claim, Lane, MateRound, Unchecked},
    keys::{BySender, HiddenFrom, Keys},
    ring::{Ring, low_mask},
};
use crate::{Holder, Message, Result, engine::Tile, tiling::pieces};
use alloc::vec::Vec;
use core::ops::Range;
use malod_kernels::{FAST_RING, Filter, Geometry, convolve_with, unpatch, update};

/// A forgery passes with a probability of at most two to the minus this.
const SOUNDNESS: u32 = 40;

/// The sums modulo 2^`within` that catch an error modulo 2^`ring`. It survives each random factor but for one chance
/// in 2^(within - ring + 1).
pub fn sums_for(ring: u32, within: u32) -> usize {
    SOUNDNESS.div_ceil(within - ring + 1) as usize
}

/// The ring that a product is computed in, if it matters modulo 2^ring: the fast one, if that leaves bits to check with.
pub fn computed_in(ring: u32) -> u32 {
    if ring + 8 <= FAST_RING { FAST_RING } else { u64::BITS }
}

/// How a product is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    /// The ring in which the product is sent and checked.
    pub sent: u32,
    /// The ring in which it is computed, and its decoys are sent and checked.
    pub computed: u32,
    /// The sums of columns, which catch a false product.
    pub sums: usize,
    /// The random patches that follow the real ones. They catch false sums of weights.
    pub decoys: usize,
}

impl Check {
    /// For a product of so many `columns` that matters modulo 2^ring. Its spare bits are shared out between the sums
    /// and the decoys, at a whole byte if that leaves both enough. Many columns make up for many sums.
    pub fn new(ring: u32, columns: usize) -> Self {
        let (computed, least) = (computed_in(ring), if columns < 1024 { 4 } else { 2 });
        let sent = Some((ring + least).next_multiple_of(8)).filter(|sent| sent + 4 <= computed);
        let sent = sent.unwrap_or(ring.midpoint(computed));
        Self { sent, computed, sums: sums_for(ring, sent), decoys: sums_for(sent, computed) }
    }
}

impl Lane {
    /// Tiles of convolutions, each in pair form modulo two to its `ring`, from the parts of this pair's half. Above
    /// the ring, mates' words may differ.
    pub fn weighted(&mut self, x: &[&[u64]], tiles: &[Tile], ring: impl Fn(&Tile) -> u32) -> Result<Vec<Vec<u64>>> {
        let products = tiles.iter().map(|tile| {
            let (filter, check) =
                (tile.weights.filter_for(Holder::Server(self.id))?, Check::new(ring(tile), tile.columns.len()));
            let [masks, blinds, pads, noise] = [(); 4].map(|()| self.keys.reserve_by_sender(HiddenFrom::Mate));
            let factors = self.keys.reserve_by_sender(HiddenFrom::Sender);
            let decoys = self.keys.reserve_by_sender(HiddenFrom::Voucher);
            Ok(Product { x, filter, tile, check, masks, blinds, pads, noise, factors, decoys })
        });
        let products = products.collect::<Result<Vec<_>>>()?;
        let mut round = self.mate_round(Message::Weighted);
        let (halves, claims): (_, Vec<_>) = products.iter().map(|product| product.send(&mut round)).unzip();
        let halves = round.finish(halves, |keys, received| {
            let each = products.iter().zip(&claims).enumerate();
            each.fold(0, |wrong, (index, (product, claims))| wrong | product.check(keys, received, claims, index))
        })?;
        let pixels = halves.into_iter().zip(tiles).map(|(mut half, tile)| {
            half.truncate(tile.patches(&tile.bands) * tile.patch_outputs());
            unpatch(&tile.geometry, tile.bands.clone(), tile.columns.len(), half)
        });
        Ok(pixels.collect())
    }
}

/// One tile. Each server sends to its mate, vouches for the server two away, and checks its mate.
struct Product<'a> {
    x: &'a [&'a [u64]],
    filter: &'a Filter,
    tile: &'a Tile<'a>,
    check: Check,
    /// Hide a product from the mate. The other pair adds them back.
    masks: BySender,
    /// Hide the sums of weights from the mate. The sender makes up for them with tags: its input times the blind.
    blinds: BySender,
    /// Hide the tags from the mate. The voucher makes up for them, and for the sums of the masks.
    pads: BySender,
    /// Hides the bits of that voucher above its ring: a fast product is wrong there in a way that tells of its factors.
    noise: BySender,
    /// The factors of the sums, which the sender does not know.
    factors: BySender,
    /// The patches that the voucher does not know.
    decoys: BySender,
}

/// A few pixels of a product: their outputs, their sums, and the ring in which both are checked.
struct Piece {
    outputs: Range<usize>,
    sums: Range<usize>,
    ring: u32,
}

/// The blinded sums of weights; then, for each piece, the product, its tags and its voucher.
type Claims = (Claim, Vec<[Claim; 3]>);

impl Product<'_> {
    /// Gives this server's half, but for its mate's message.
    fn send(&self, round: &mut MateRound) -> (Vec<u64>, Claims) {
        let (filter, Tile { geometry, columns, .. }, keys) = (self.filter, self.tile, round.keys());
        let Check { computed, sums, .. } = self.check;
        let [own_blind, mut weights] =
            [0, 2].map(|sender| keys.piece(self.blinds.of(sender), 0..geometry.patch_len() * sums));
        let factors = self.factors(keys, 2);
        let summed = filter.combine(columns.clone(), &factors, sums, computed);
        update(&mut weights, [&summed[..]], |blind: u64, [sum]| sum.sub(blind));
        let [mut half, mut tags] =
            self.multiply(keys, 0, [(filter, columns.clone()), (&filter.like(&own_blind), 0..sums)]);

        let (factors, weights) =
            (Filter::from_matrix(&factors, columns.len(), sums), round.swap(3, &weights, u64::wire(computed)));
        let pieces = self.pieces().map(|Piece { outputs, sums, ring }| {
            let keys = round.keys();
            let [own, near, far] = [0, 2, 3].map(|sender| keys.piece::<u64>(self.masks.of(sender), outputs.clone()));
            let [own_pad, pad, noise] =
                [self.pads.of(0), self.pads.of(2), self.noise.of(2)].map(|mask| keys.piece(mask, sums.clone()));
            let (product, tags, mut voucher) = (&mut half[outputs], &mut tags[sums], self.sums(&near, &factors));
            update(product, [&own[..]], |product, [mask]| product.sub(mask));
            update(tags, [&own_pad[..]], |tag, [pad]| tag.sub(pad));
            update(&mut voucher, [&pad[..], &noise], |sum, [pad, noise]: [u64; 2]| {
                pad.sub(sum) ^ noise & !low_mask(ring)
            });
            let claims = [(1, &*product), (1, tags), (3, &voucher)]
                .map(|(peer, words)| round.swap(peer, words, u64::wire(ring)));
            update(product, [&near[..], &far], |message, [near, far]| message.add(near).add(far));
            claims
        });
        let claims = (weights, pieces.collect());
        (half, claims)
    }

    /// Adds the mate's message to the half at `index`, and gives the bits in which its sums are wrong.
    fn check(&self, keys: &Keys, received: &mut Unchecked<u64>, (weights, claims): &Claims, index: usize) -> u64 {
        let [expected] = self.multiply(keys, 1, [(&self.filter.like(&received.read(weights)), 0..self.check.sums)]);
        let factors = Filter::from_matrix(&self.factors(keys, 1), self.tile.columns.len(), self.check.sums);
        let mut wrong = 0;
        for (Piece { outputs, sums, ring }, [message, tags, voucher]) in self.pieces().zip(claims) {
            let message = received.add(message, 0..outputs.len(), index, outputs.start);
            let [tags, voucher] = [tags, voucher].map(|claim| received.read(claim));
            let mut errors = self.sums(&message, &factors);
            update(&mut errors, [&expected[sums], &tags, &voucher], |sum, [a, b, c]| sum.sub(a).sub(b).sub(c));
            wrong |= errors.iter().fold(0, |any, error| any | error) & low_mask(ring);
        }
        wrong
    }

    /// This pair's patches and a sender's decoys, times some filters.
    fn multiply<const N: usize>(
        &self,
        keys: &Keys,
        sender: usize,
        filters: [(&Filter, Range<usize>); N],
    ) -> [Vec<u64>; N] {
        let Tile { geometry, bands, .. } = self.tile;
        let decoys = keys.piece(self.decoys.of(sender), 0..self.check.decoys * geometry.patch_len());
        convolve_with(geometry, self.x, bands.clone(), &decoys, filters, self.check.computed)
    }

    /// A sender's factors, as `[column][sum]`.
    fn factors(&self, keys: &Keys, sender: usize) -> Vec<u64> {
        keys.piece(self.factors.of(sender), 0..self.tile.columns.len() * self.check.sums)
    }

    /// The sums of each pixel's outputs.
    fn sums(&self, outputs: &[u64], factors: &Filter) -> Vec<u64> {
        let matrix = Geometry::matrix(outputs.len() / self.tile.columns.len(), self.tile.columns.len());
        let filters = [(factors, 0..self.check.sums)];
        let [sums] = convolve_with(&matrix, &[outputs], 0..matrix.batch, &[], filters, self.check.computed);
        sums
    }

    fn pieces(&self) -> impl Iterator<Item = Piece> {
        let (Check { sent, computed, sums, decoys }, tile) = (self.check, self.tile);
        let [real, decoys] =
            [tile.patches(&tile.bands), decoys].map(|patches| patches * tile.geometry.pixels_per_patch());
        [(0..real, sent), (real..real + decoys, computed)].into_iter().flat_map(move |(pixels, ring)| {
            pieces(pixels, u64::PIECE.div_ceil(tile.columns.len()).next_multiple_of(4)).map(move |pixels| {
                let [outputs, sums] = [tile.columns.len(), sums].map(|len| pixels.start * len..pixels.end * len);
                Piece { outputs, sums, ring }
            })
        })
    }
}

#[test]
fn the_checks_leave_a_forger_one_chance_in_2_to_the_40() {
    assert_eq!([32, 48, 54, 63, 64].map(|ring| sums_for(ring, 64)), [2, 3, 4, 20, 40]);
    for (ring, columns) in (1..=64).flat_map(|ring| [(ring, 1), (ring, 1 << 20)]) {
        let Check { sent, computed, sums, decoys } = Check::new(ring, columns);
        assert!(sums as u32 * (sent - ring + 1) >= 40 && decoys as u32 * (computed - sent + 1) >= 40);
    }
    assert_eq!(Check::new(42, 64), Check { sent: 48, computed: 52, sums: 6, decoys: 8 });
    assert_eq!(Check::new(44, 64), Check { sent: 48, computed: 52, sums: 8, decoys: 8 });
    assert_eq!(Check::new(48, 64), Check { sent: 56, computed: 64, sums: 5, decoys: 5 });
}
