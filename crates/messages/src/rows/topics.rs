//! The topics that tables go to, opened at their first use.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_core::Result;

use crate::transport::{Topic, Transport};

pub struct Topics<'a> {
    transport: &'a dyn Transport,
    own: Arc<Topic>,
    /// By name, the sink's own among them.
    open: HashMap<String, Arc<Topic>>,
}

impl<'a> Topics<'a> {
    pub fn new(transport: &'a dyn Transport, own: Topic) -> Self {
        let own = Arc::new(own);
        let open = HashMap::from_iter([(own.name.clone(), own.clone())]);
        Self { transport, own, open }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.open.values()
    }

    /// `None` is the sink's own.
    pub async fn get(&mut self, name: Option<String>) -> Result<Arc<Topic>> {
        let Some(name) = name else { return Ok(self.own.clone()) };
        if let Some(topic) = self.open.get(&name) {
            return Ok(topic.clone());
        }
        let topic = Arc::new(self.transport.open_topic(&name).await?);
        self.open.insert(name, topic.clone());
        Ok(topic)
    }
}
