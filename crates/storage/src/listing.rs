//! What a folder holds.

/// The names directly inside a folder.
#[derive(Debug, Default)]
pub struct Listing {
    /// In a local folder, these include what interrupted writes left: a name, `#` and a number.
    pub objects: Vec<String>,
    pub folders: Vec<String>,
}
