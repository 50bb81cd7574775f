//! The size classes of request frames. Each class has its own share of the budget, so a frame never
//! waits for the frames of another class.

/// A connection may buffer a frame or responses of this size without a charge.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 4 << 10;

/// The largest frame of each class but the last, which has no bound of its own.
pub(super) const CLASS_LIMITS: [usize; SizeClass::COUNT - 1] =
    [SMALL_MESSAGE_BYTES, 64 << 10, 1 << 20, 16 << 20];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SizeClass(u8);

impl SizeClass {
    pub(super) const COUNT: usize = 5;

    /// The first class takes only the small frame of a connection with no call in flight, so clients
    /// that pipeline cannot use up the share of those that do not.
    #[inline]
    pub(super) fn for_frame(frame_bytes: usize, is_only_call: bool) -> Self {
        if frame_bytes <= SMALL_MESSAGE_BYTES {
            return Self(u8::from(!is_only_call));
        }
        Self(CLASS_LIMITS.partition_point(|&limit| limit < frame_bytes) as u8)
    }

    pub(super) fn iter() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}
