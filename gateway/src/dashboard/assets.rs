//! The page's own files.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};

macro_rules! assets {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../assets/", $name)))),+]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "icon.svg",
    "style.css",
    "app.js",
    "api.js",
    "dom.js",
    "cluster.js",
    "files.js",
    "jobs.js",
    "job.js",
    "timeline.js"
];

pub(super) async fn page() -> Html<&'static str> {
    Html(include_str!("../../assets/index.html"))
}

pub(super) async fn asset(Path(wanted): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (name, text) = ASSETS.iter().find(|(name, _)| *name == wanted).ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.rsplit('.').next() {
        Some("svg") => "image/svg+xml",
        Some("css") => "text/css",
        _ => "text/javascript",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}
