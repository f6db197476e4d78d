//! The library's clients for one folder or bucket.

use std::sync::Arc;

use object_store::multipart::MultipartStore;
use object_store::{Attributes, ObjectStore};

pub(crate) struct Clients {
    pub objects: Arc<dyn ObjectStore>,
    /// The same with the ACL, which S3 refuses on a part and the library does not sign in a listing.
    pub creator: Arc<dyn ObjectStore>,
    /// `None` for a local folder.
    pub multipart: Option<MultipartClients>,
    /// For objects that are written once.
    pub attributes: Attributes,
}

pub(crate) struct MultipartClients {
    pub service: Arc<dyn MultipartStore>,
    /// Begins an upload, with `attributes`.
    pub creator: Arc<dyn MultipartStore>,
    pub attributes: Attributes,
}

impl Clients {
    pub fn remote<S: ObjectStore + MultipartStore>(
        service: S,
        creator: Option<S>,
        attributes: Attributes,
        upload_attributes: Attributes,
    ) -> Self {
        let service = Arc::new(service);
        let creator = creator.map_or_else(|| service.clone(), Arc::new);
        Self {
            objects: service.clone(),
            creator: creator.clone(),
            multipart: Some(MultipartClients { service, creator, attributes: upload_attributes }),
            attributes,
        }
    }
}
