//! One clause of `ALTER TABLE`.

pub(super) struct Clause {
    pub text: String,
    pub is_visible: bool,
}

impl Clause {
    /// It is due because the target does not show its effect.
    pub fn visible(text: String) -> Self {
        Self { text, is_visible: true }
    }

    /// Servers show its effect in different ways, and it does no harm twice.
    pub fn unseen(text: String) -> Self {
        Self { text, is_visible: false }
    }
}
