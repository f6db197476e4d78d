//! The OpenAPI document, made from the routes themselves.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, SecurityRequirement};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use crate::{ErrorReply, v1};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "spanfeed",
        version = "1",
        description = "Any node answers any route. A command that is answered with 202 is stored. \
                       Timestamps are 64-bit numbers, more than some JSON readers keep."
    ),
    components(schemas(ErrorReply))
)]
struct BaseDocument;

pub(crate) fn document() -> String {
    let routes = OpenApiRouter::with_openapi(BaseDocument::openapi())
        .merge(v1::local())
        .merge(v1::owned())
        .merge(crate::v2::local())
        .merge(crate::v2::owned())
        .merge(crate::drain::routes());
    let mut document = routes.into_openapi();
    let error = Content::new(Some(Ref::from_schema_name(ErrorReply::name())));
    let error = ResponseBuilder::new()
        .description("400 for a mistake in the request; 500 if it may succeed later")
        .content("application/json", error)
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete] {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let with_token = SecurityRequirement::new("token", Vec::<String>::new());
    document.security = Some(vec![SecurityRequirement::default(), with_token]);
    crate::json::text(2, &document) + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_document_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
        if std::env::var_os("UPDATE_OPENAPI").is_some() {
            std::fs::write(path, super::document()).unwrap();
        }
        let published = std::fs::read_to_string(path).unwrap();
        assert!(published == super::document(), "run this test with UPDATE_OPENAPI=1");
    }
}
