//! A stand-in for an OIDC issuer whose refresh tokens work once each.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Lab, serve, unused_address};

struct Issuer {
    url: String,
    id_token: String,
    refreshes: AtomicU32,
}

impl Lab {
    /// Returns its URL. It hands out `id_token` for the refresh token `refresh-0`, then for
    /// `refresh-1`, and so on. The client must name itself in the form.
    pub async fn start_issuer(&self, id_token: String) -> Result<String> {
        let (address, tls) = (unused_address(), self.site.link_tls.clone());
        let (listener, url) = (
            TcpListener::bind(address).await?,
            format!("https://{address}"),
        );
        let issuer = Arc::new(Issuer {
            url: url.clone(),
            id_token,
            refreshes: AtomicU32::new(0),
        });
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, issuer) = (tls.clone(), issuer.clone());
                let answer = move |request| {
                    let issuer = issuer.clone();
                    async move {
                        let (code, body) = issuer.answer(request).await?;
                        let reply = Response::builder().header(CONTENT_TYPE, "application/json");
                        Ok(reply.status(code).body(body.to_string().into())?)
                    }
                };
                tokio::spawn(async move { serve::https(&tls, client, answer).await });
            }
        });
        Ok(url)
    }
}

impl Issuer {
    async fn answer(&self, request: Request<Incoming>) -> Result<(u16, Value)> {
        if request.uri().path() == "/.well-known/openid-configuration" {
            return Ok((
                200,
                json!({ "token_endpoint": format!("{}/token", self.url) }),
            ));
        }
        let form = request.into_body().collect().await?.to_bytes();
        let fields = Vec::from_iter(str::from_utf8(&form)?.split('&'));
        let number = self.refreshes.load(Ordering::Relaxed);
        if !fields.iter().any(|field| field.starts_with("client_id=")) {
            return Ok((401, json!({ "error": "invalid_client" })));
        }
        if !fields.contains(&&*format!("refresh_token=refresh-{number}")) {
            return Ok((400, json!({ "error": "invalid_grant" })));
        }
        self.refreshes.store(number + 1, Ordering::Relaxed);
        let tokens = json!({
            "access_token": "unused",
            "id_token": self.id_token,
            "refresh_token": format!("refresh-{}", number + 1),
        });
        Ok((200, tokens))
    }
}
