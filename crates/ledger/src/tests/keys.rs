use super::{durability::rotate, *};

#[test]
fn a_rotation_by_another_process_takes_effect_at_the_next_write() {
    let bench = Bench::new();
    let running = bench.open().unwrap();
    let old_secret = fs::read(bench.home().join("signing.key")).unwrap();
    rotate(&bench).unwrap();
    add(&running, "after").unwrap();

    let report = bench.intact();
    assert_eq!(report.keys.len(), 2);
    assert_eq!(
        report.keys.last(),
        KeyRing::at(&bench.home()).existing().unwrap().as_ref()
    );
    assert!(
        Bench::files(&bench.home(), "key")
            .iter()
            .all(|path| fs::read(path).unwrap() != old_secret)
    );
}

#[test]
fn a_key_file_loads_as_editors_save_it() {
    let bench = Bench::new();
    let ring = KeyRing::at(&bench.home());
    let key = ring.current().unwrap();
    let path = bench.home().join("signing.key");
    let line = fs::read_to_string(&path).unwrap();
    fs::write(
        &path,
        format!("\u{feff}# laptop\r\n{} \r\n\r\n", line.trim()),
    )
    .unwrap();
    assert_eq!(ring.current().unwrap(), key);

    fs::write(&path, "oops").unwrap();
    assert!(
        ring.current()
            .unwrap_err()
            .to_string()
            .contains("restore it from a backup")
    );
    assert_eq!(fs::read(&path).unwrap(), b"oops");
}

#[cfg(unix)]
#[test]
fn secrets_are_for_the_owner_alone() {
    use std::os::unix::fs::PermissionsExt;
    let bench = Bench::new();
    drop(bench.open().unwrap());
    let mode = |name: &str| {
        fs::metadata(bench.home().join(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        [mode(""), mode("signing.key"), mode("salt.key")],
        [0o700, 0o600, 0o600]
    );

    fs::set_permissions(
        bench.home().join("signing.key"),
        fs::Permissions::from_mode(0o644),
    )
    .unwrap();
    assert!(
        bench
            .open()
            .err()
            .unwrap()
            .to_string()
            .contains("chmod 600")
    );
}

#[test]
fn each_commitment_has_its_own_salt() {
    let secret = Secret::new(&[1; 32]);
    let message = Hash::of(b"{}");
    let salt = secret.salt("log", 7, &message);
    assert_eq!(
        secret.commitment("log", 7, &message),
        Hash::of(&[salt, message.0].concat())
    );
    // Computed with Python's `hmac`, from the formula in the specification.
    assert_eq!(
        hex::encode(salt),
        "3876f9d5e3f264e01b95a8f8611308ef82e0525aa90ca846b0e3a56e75566d00"
    );
    for other in [
        secret.salt("log", 8, &message),
        secret.salt("other", 7, &message),
        secret.salt("log", 7, &Hash::of(b"[]")),
        Secret::new(&[2; 32]).salt("log", 7, &message),
    ] {
        assert_ne!(other, salt);
    }
}
