//! The request ids on a shared stream, which tell whose subscription a message is for.
//!
//! The upper half of one names the member. The lower half counts that member's registrations of
//! the region, so that late events of an earlier one are told apart. A store sends one resolved
//! mark for each request id, and this way most regions of a member have the same.

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{ChangeDataRequest, Deregister};
use spanfeed_tikv::Events;

/// Never zero, which is what a store sends if it does not know the request id.
pub(super) type MemberId = u32;

/// Those of one member.
#[derive(Debug)]
pub(super) struct RequestIds {
    member: MemberId,
    /// The last registration of each region.
    regions: BTreeMap<u64, Registration>,
}

#[derive(Clone, Copy, Debug)]
struct Registration {
    on_stream: u64,
    /// The id that the source gave it.
    own: u64,
}

/// The part of a message that is for each member.
pub(super) fn split(message: Events) -> BTreeMap<MemberId, Events> {
    let member_of = |request_id: u64| (request_id >> 32) as MemberId;
    let mut parts = BTreeMap::<MemberId, Events>::new();
    for event in message.events {
        parts.entry(member_of(event.request_id)).or_default().events.push(event);
    }
    if let Some(marks) = message.resolved_ts {
        let part = parts.entry(member_of(marks.request_id)).or_default();
        part.resolved_ts = Some(marks);
    }
    parts
}

impl RequestIds {
    pub fn new(member: MemberId) -> Self {
        Self { member, regions: BTreeMap::new() }
    }

    /// Gives a request its id on the stream.
    pub fn replace(&mut self, request: &mut ChangeDataRequest) {
        let unused = Registration { on_stream: u64::from(self.member) << 32, own: 0 };
        let registration = self.regions.entry(request.region_id).or_insert(unused);
        if !matches!(request.request, Some(Request::Deregister(_))) {
            registration.on_stream += 1;
            registration.own = request.request_id;
        }
        request.request_id = registration.on_stream;
    }

    /// Gives events the source's ids back, and drops what is for an earlier registration.
    pub fn restore(&self, part: &mut Events) {
        let own_id = |region_id: u64, on_stream: u64| {
            let last = self.regions.get(&region_id)?;
            (last.on_stream == on_stream).then_some(last.own)
        };
        part.events.retain_mut(|event| match own_id(event.region_id, event.request_id) {
            Some(own) => {
                event.request_id = own;
                true
            }
            None => false,
        });
        if let Some(marks) = &mut part.resolved_ts {
            marks.regions.retain(|&region_id| own_id(region_id, marks.request_id).is_some());
        }
    }

    /// The requests that end all of the member's subscriptions. Region 0 stands for every region.
    pub fn deregistrations(&self) -> impl Iterator<Item = ChangeDataRequest> {
        let ids = BTreeSet::from_iter(self.regions.values().map(|last| last.on_stream));
        ids.into_iter().map(|request_id| ChangeDataRequest {
            request_id,
            region_id: 0,
            request: Some(Request::Deregister(Deregister {})),
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_proto::cdcpb::ResolvedTs;
    use spanfeed_tikv::RegionEvent;

    use super::*;

    fn register(ids: &mut RequestIds, region_id: u64, request_id: u64) -> u64 {
        let mut request = ChangeDataRequest { region_id, request_id, ..Default::default() };
        ids.replace(&mut request);
        request.request_id
    }

    #[test]
    fn a_member_gets_only_the_events_and_marks_of_its_own_last_registrations() {
        let mut ours = RequestIds::new(1);
        let first = register(&mut ours, 7, 100);
        assert_eq!(register(&mut ours, 8, 101), first, "one mark serves both regions");
        let second = register(&mut ours, 7, 102);
        let theirs = register(&mut RequestIds::new(2), 7, 100);

        let event =
            |(region_id, request_id)| RegionEvent { region_id, request_id, ..Default::default() };
        let mut parts = split(Events {
            events: [(7, first), (7, theirs), (8, first), (7, second)].map(event).into(),
            resolved_ts: Some(ResolvedTs { regions: vec![7, 8], ts: 5, request_id: first }),
        });
        let mut part = parts.remove(&1).unwrap();
        ours.restore(&mut part);
        let got = part.events.iter().map(|event| (event.region_id, event.request_id));
        assert_eq!(Vec::from_iter(got), [(8, 101), (7, 102)]);
        assert_eq!(part.resolved_ts.unwrap().regions, [8]);
        assert_eq!(parts[&2].events.len(), 1);

        let ended = ours.deregistrations().map(|request| request.request_id);
        assert_eq!(Vec::from_iter(ended), [first, second]);
    }
}
