//! The part of PD's HTTP API that lets a test treat a simulated cluster and a real one alike.
//!
//! Any member answers, as a real follower does by asking its leader. Operators finish before they are acknowledged.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use spanfeed_proto::metapb;

use crate::state::regions::Region;
use crate::state::view::ReportedRegion;
use crate::world::{Shared, World};

type Refused = (StatusCode, String);

pub fn routes(world: &Shared) -> Router {
    let view = |show: fn(&World) -> Value| -> MethodRouter<Shared> {
        get(
            move |State(world): State<Shared>| async move { answer(&world, |world| Ok(show(world))) },
        )
    };
    Router::new()
        .route("/regions", view(regions))
        .route("/region/id/{id}", get(region_by_id))
        .route("/stores", view(stores))
        .route("/leader", view(leader))
        .route("/members", view(members))
        .route("/health", view(health))
        .route("/version", view(|world| json!({"version": format!("v{}", world.config.version)})))
        .route("/gc/safepoint", view(safepoints))
        .route("/operators", post(operator))
        .with_state(world.clone())
}

fn answer(world: &Shared, act: impl FnOnce(&mut World) -> Result<Value, Refused>) -> Response {
    let mut world = world.lock();
    if world.pd.leader().is_none() {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "[PD:apiutil:ErrRedirectNoLeader]redirect finds no leader\n",
        )
            .into_response();
    }
    act(&mut world).map(Json).map_err(|(status, why)| (status, Json(why))).into_response()
}

fn regions(world: &World) -> Value {
    let regions: Vec<_> = world.pd.view.scan(b"", b"").map(region).collect();
    json!({"count": regions.len(), "regions": regions})
}

async fn region_by_id(State(world): State<Shared>, Path(id): Path<u64>) -> Response {
    let unknown = json!({"id": 0, "start_key": "", "end_key": "", "leader": {"role_name": ""}});
    answer(&world, |world| Ok(world.pd.view.by_id(id).map_or(unknown, region)))
}

fn region(ReportedRegion { meta, leader }: &ReportedRegion) -> Value {
    let peer = |peer: &metapb::Peer| json!({"role_name": "Voter", "id": peer.id, "store_id": peer.store_id});
    let epoch = meta.region_epoch.unwrap_or_default();
    json!({
        "id": meta.id,
        "start_key": hex::encode_upper(&meta.start_key),
        "end_key": hex::encode_upper(&meta.end_key),
        "epoch": {"conf_ver": epoch.conf_ver, "version": epoch.version},
        "peers": meta.peers.iter().map(peer).collect::<Vec<_>>(),
        "leader": leader.as_ref().map_or(json!({"role_name": ""}), peer),
    })
}

fn stores(world: &World) -> Value {
    let describe = |meta: metapb::Store| {
        let count = |counts: fn(&Region, u64) -> bool| {
            world.regions.iter().filter(|region| counts(region, meta.id)).count()
        };
        json!({
            "store": {
                "id": meta.id,
                "address": meta.address,
                "version": meta.version,
                "status_address": meta.status_address,
                "node_state": meta.node_state,
                "state_name": if world.stores[&meta.id].node.is_up() { "Up" } else { "Disconnected" },
            },
            "status": {
                "leader_count": count(|region, store| region.leader == store),
                "region_count": count(|region, store| region.peer_on(store).is_some()),
            },
        })
    };
    let stores: Vec<_> =
        world.stores.keys().filter_map(|&id| world.store_meta(id)).map(describe).collect();
    json!({"count": stores.len(), "stores": stores})
}

fn member(world: &World, index: usize) -> Value {
    let member = world.member(index);
    json!({
        "name": member.name,
        "member_id": member.member_id,
        "peer_urls": member.peer_urls,
        "client_urls": member.client_urls,
        "binary_version": format!("v{}", world.config.version),
    })
}

fn leader(world: &World) -> Value {
    member(world, world.pd.latest_leader)
}

fn members(world: &World) -> Value {
    let members: Vec<_> = (0..world.pd.members.len()).map(|index| member(world, index)).collect();
    json!({"header": {"cluster_id": world.cluster_id}, "members": members, "leader": leader(world), "etcd_leader": leader(world)})
}

fn health(world: &World) -> Value {
    let describe = |(index, node): (usize, &crate::net::Node)| {
        let member = world.member(index);
        json!({"name": member.name, "member_id": member.member_id, "client_urls": member.client_urls, "health": node.is_up()})
    };
    world.pd.members.iter().enumerate().map(describe).collect()
}

/// As on a real PD, an expired entry is listed until the next update of any entry.
fn safepoints(world: &World) -> Value {
    let services = world.pd.safepoints.services.values();
    let services: Vec<_> = services
        .map(|entry| json!({"service_id": entry.service_id, "expired_at": entry.expires_at, "safe_point": entry.safe_point}))
        .collect();
    json!({"service_gc_safe_points": services, "gc_safe_point": world.pd.safepoints.gc})
}

async fn operator(State(world): State<Shared>, body: Bytes) -> Response {
    answer(&world, |world| {
        let input: Value =
            serde_json::from_slice(&body).map_err(|error| bad(&error.to_string()))?;
        let number = |field: &str, missing| input[field].as_u64().ok_or_else(|| bad(missing));
        match input["name"].as_str().ok_or_else(|| bad("missing operator name"))? {
            "split-region" => split(world, number("region_id", "missing region id")?, &input)?,
            "merge-region" => {
                let source = number("source_region_id", "missing region id")?;
                let target = number("target_region_id", "invalid target region id to merge to")?;
                existing(world, source).and(existing(world, target))?;
                if !world.merge(source, target) {
                    return Err(failed("two regions are not adjacent".into()));
                }
            }
            "transfer-leader" => {
                let id = number("region_id", "missing region id")?;
                let store = number("to_store_id", "missing store id to transfer leader to")?;
                existing(world, id)?
                    .peer_on(store)
                    .ok_or_else(|| failed(format!("region has no voter in store {store}")))?;
                if !world.transfer_leader(id, store) {
                    return Err(failed("no operator step is built".into()));
                }
            }
            _ => return Err(bad("unknown operator")),
        }
        Ok(json!("The operator is created."))
    })
}

fn split(world: &mut World, id: u64, input: &Value) -> Result<(), Refused> {
    let policy = input["policy"].as_str().ok_or_else(|| bad("missing split policy"))?;
    let region = existing(world, id)?;
    if !policy.eq_ignore_ascii_case("usekey") {
        return Err(failed(format!("check policy {policy} is not supported")));
    }
    let mut keys = Vec::new();
    for key in input["keys"].as_array().into_iter().flatten() {
        let key = key.as_str().ok_or_else(|| bad("bad format keys"))?;
        let bound = hex::decode(key)
            .map_err(|_| failed(format!("split key {key} is not in hex format")))?;
        // PD accepts any key, and the store then skips those that it cannot use.
        keys.extend(world.config.bounds().key_of_bound(&bound).filter(|key| region.holds(key)));
    }
    keys.sort();
    keys.into_iter().for_each(|key| _ = world.split(key));
    Ok(())
}

fn existing(world: &World, id: u64) -> Result<&Region, Refused> {
    world
        .regions
        .get(id)
        .ok_or_else(|| failed(format!("[PD:region:ErrRegionNotFound]region {id} not found")))
}

fn bad(why: &str) -> Refused {
    (StatusCode::BAD_REQUEST, why.into())
}

fn failed(why: String) -> Refused {
    (StatusCode::INTERNAL_SERVER_ERROR, why)
}
