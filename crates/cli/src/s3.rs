//! S3-compatible storage, which only the `s3` feature builds.

#[cfg(not(feature = "s3"))]
pub(crate) fn open(_: &str) -> Result<mcp_receipt_host::Archive, crate::output::Failure> {
    let why = "this build can't reach S3; install mcp-receipt again with `--features s3`";
    Err(crate::output::Failure::Usage(why.to_owned()))
}

#[cfg(feature = "s3")]
pub(crate) use present::open;

pub(crate) const SCHEME: &str = "s3://";

#[cfg(feature = "s3")]
mod present {
    use std::{io, ops::Range, time::Duration};

    use futures_util::TryStreamExt;
    use mcp_receipt_host::{Archive, Bucket};
    use object_store::{
        Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
        aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum},
        path::Path,
    };
    use tokio::runtime::Runtime;

    use crate::output::Failure;

    const RETRIES: usize = 5;
    const RETRY_LIMIT: Duration = Duration::from_secs(60);
    /// For a segment on a slow line.
    const REQUEST_LIMIT: &str = "10 minutes";

    struct S3 {
        store: AmazonS3,
        prefix: Path,
        runtime: Runtime,
    }

    /// `url` is `s3://BUCKET/PREFIX`. The rest comes from the `AWS_*` variables.
    pub(crate) fn open(url: &str) -> Result<Archive, Failure> {
        let (url, unusable) = (url.trim_end_matches('/'), |why: &dyn std::fmt::Display| {
            Failure::Usage(format!("can't use {url}: {why}"))
        });
        let place = url
            .strip_prefix(super::SCHEME)
            .ok_or_else(|| unusable(&"write s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _already = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_LIMIT,
            ..RetryConfig::default()
        };
        // Object lock takes no upload without a checksum.
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_checksum_algorithm(Checksum::SHA256);
        let endpoint = builder
            .get_config_value(&Key::S3Endpoint)
            .or(builder.get_config_value(&Key::Endpoint));
        // `object_store` panics on what can't go into a URL or a header.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let region = builder.get_config_value(&Key::Region).unwrap_or_default();
        let secrets = [Key::AccessKeyId, Key::Token].map(|key| builder.get_config_value(&key));
        if bucket.is_empty() || !bucket.bytes().chain(region.bytes()).all(is_plain) {
            return Err(unusable(
                &"a bucket and a region have only letters, digits and .-_",
            ));
        } else if !secrets
            .iter()
            .flatten()
            .chain(&endpoint)
            .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(unusable(
                &"an AWS_* variable has a space, a line end or the like in it",
            ));
        } else if endpoint
            .as_deref()
            .is_some_and(|own| !reqwest::Url::parse(own).is_ok_and(|own| own.has_host()))
        {
            return Err(unusable(&"AWS_ENDPOINT_URL is no URL; write https://HOST"));
        }
        builder = builder
            .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")));
        builder = builder.with_config(
            Key::Client(object_store::ClientConfigKey::Timeout),
            REQUEST_LIMIT,
        );
        let (store, prefix) = (
            builder.build().map_err(|error| unusable(&error))?,
            Path::parse(prefix).map_err(|error| unusable(&error))?,
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Archive::new(
            url,
            S3 {
                store,
                prefix,
                runtime,
            },
        ))
    }

    impl S3 {
        fn path(&self, key: &str) -> io::Result<Path> {
            Path::parse([self.prefix.as_ref(), key].join("/")).map_err(io::Error::other)
        }
    }

    impl Bucket for S3 {
        fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
            let listing = self.store.list(Some(&self.path(folder)?)).map_ok(|object| {
                let key = object
                    .location
                    .as_ref()
                    .strip_prefix(self.prefix.as_ref())
                    .unwrap_or_default();
                (key.trim_start_matches('/').to_owned(), object.size)
            });
            self.runtime
                .block_on(listing.try_collect())
                .map_err(explain)
        }

        fn read(&self, key: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
            self.runtime
                .block_on(self.store.get_range(&self.path(key)?, range))
                .map(Vec::from)
                .map_err(explain)
        }

        fn create(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
            match self.runtime.block_on(self.store.put_opts(
                &self.path(key)?,
                bytes.to_vec().into(),
                PutMode::Create.into(),
            )) {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                other => other.map(|_| true).map_err(explain),
            }
        }
    }

    fn explain(error: Error) -> io::Error {
        io::Error::other(format!(
            "{error}; check the bucket and the AWS_* variables, and run it again"
        ))
    }
}
