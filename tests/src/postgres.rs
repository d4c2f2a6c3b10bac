//! What only a database of a test's own can show: lost commits, a freeze, and TLS. See scripts/with_postgres.sh.

use std::collections::BTreeSet;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;
use tonic::Code;

use crate::harness::{Kindred, Server, eventually, parse_csv, sorted};

struct Database {
    folder: TempDir,
    port: u16,
}

impl Database {
    /// Not started yet.
    fn new() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let database = Self { folder: tempfile::tempdir().unwrap(), port };
        database.shell("chmod 777 .; ${PG}initdb --no-sync --auth trust --username kindred $PWD/data > /dev/null");
        database.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off"
        ));
        database
    }

    /// Runs in its folder, where `${PG}NAME` is one of PostgreSQL's programs.
    fn shell(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env("PG", std::env::var("KINDRED_TEST_PG_PROGRAMS").unwrap());
        assert!(shell.status().unwrap().success() || std::thread::panicking(), "{script}");
    }

    fn configure(&self, lines: &str) {
        self.shell(&format!("echo \"{lines}\" >> data/postgresql.conf"));
    }

    fn control(&self, verb: &str) {
        self.shell(&format!("${{PG}}pg_ctl --silent --wait -D $PWD/data -l $PWD/log {verb}"));
    }

    /// Sends a signal to each of its processes.
    fn signal(&self, name: &str) {
        self.shell(&format!("main=$(head -1 data/postmaster.pid); kill -{name} $main; kill -{name} $(cat /proc/$main/task/$main/children) || true"));
    }

    fn url(&self) -> String {
        format!("postgres://kindred@127.0.0.1:{}/postgres", self.port)
    }

    fn serve(&self, kindred: &Kindred) -> Server {
        kindred.serve_with(&["--listen", "127.0.0.1:0", "--store", &self.url()])
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.signal("CONT");
        self.control("stop --mode immediate");
    }
}

/// Each user buys an item of its own name, so an event that changes hands shows.
fn buy(server: &Server, user: &str) {
    let events = json!({"events": [{"id": user, "user": user, "item": format!("{user}'s")}]});
    eventually(|| server.try_call("RecordEvents", events.clone()).is_ok());
}

#[test]
#[ignore = "needs scripts/with_postgres.sh"]
fn after_a_failover_that_loses_commits_every_event_is_with_its_own_user() {
    let (database, kindred) = (Database::new(), Kindred::on_sqlite());
    database.control("start");
    let (writing, paused) = (database.serve(&kindred), database.serve(&kindred));
    let mut users = vec!["ann".to_owned()];
    buy(&writing, "ann");
    writing.call("SetPlacement", json!({"placement": {"name": "home", "k": 100}}));
    // The new primary falls short of the lost sequence number, reaches it, and passes it.
    for (round, later) in [1, 2, 4].into_iter().enumerate() {
        database
            .shell(&format!("${{PG}}pg_basebackup --no-sync --checkpoint fast -d {} -D $PWD/standby", database.url()));
        ["lost", "lost too"].iter().for_each(|user| buy(&writing, user));
        eventually(|| writing.recommended(json!({"k": 100})).len() == users.len() + 2);
        eventually(|| paused.recommended(json!({"k": 100})).len() == users.len() + 2);
        paused.signal("STOP");
        database.control("stop --mode immediate");
        // This reply waits to be logged, and its items' indices will by then be others'.
        assert!(writing.recommended(json!({"placement": "home"})).contains(&"lost's".into()));
        database.shell("rm -r data; mv standby data");
        database.control("start");
        users.extend((0..later).map(|n| format!("user {round}.{n}")));
        users[users.len() - later..].iter().for_each(|user| buy(&writing, user));
        paused.signal("CONT");
        users.push(format!("user {round}"));
        buy(&paused, &users[users.len() - 1]);

        let items = sorted(users.iter().map(|user| format!("{user}'s")).collect());
        for server in [&writing, &paused, &database.serve(&kindred)] {
            eventually(|| sorted(server.recommended(json!({"k": 100}))) == items);
            for user in &users {
                let unseen =
                    BTreeSet::from_iter(server.recommended(json!({"user": user, "k": 100, "allowSeen": false})));
                assert_eq!(Vec::from_iter(items.iter().filter(|item| !unseen.contains(*item))), [&format!("{user}'s")]);
            }
        }
        assert_eq!(writing.call("ListImpressions", json!({}))["impressions"], json!([]));
        let exported = parse_csv(&kindred.run(&["export", "events", "--store", &database.url()]));
        assert!(
            exported.len() == users.len() && exported.iter().all(|row| row["item"] == format!("{}'s", row["user"]))
        );
    }
}

#[test]
#[ignore = "needs scripts/with_postgres.sh"]
fn a_frozen_database_is_unavailable_and_one_that_is_only_slow_is_waited_for() {
    let (database, kindred) = (Database::new(), Kindred::on_sqlite());
    database.control("start");
    let server = database.serve(&kindred);
    buy(&server, "ann");
    assert_eq!(server.recommended(json!({})), ["ann's"]);
    let event = json!({"events": [{"user": "bob", "item": "tea"}]});
    let slow = "BEGIN; LOCK kindred_default.state IN EXCLUSIVE MODE; SELECT pg_sleep(5); COMMIT";
    std::thread::scope(|scope| {
        scope.spawn(|| database.shell(&format!("${{PG}}psql -q {} -c '{slow}' > /dev/null", database.url())));
        std::thread::sleep(std::time::Duration::from_millis(500));
        server.call("RecordEvents", event.clone());
    });
    database.signal("STOP");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| server.refuses("RecordEvents", event.clone(), Code::Unavailable, "PostgreSQL"));
            scope.spawn(|| server.refuses("GetStats", json!({}), Code::Unavailable, "PostgreSQL"));
        }
        assert_eq!(server.recommended(json!({})).len(), 2);
    });
    database.signal("CONT");
    buy(&server, "cy");
}

#[test]
#[ignore = "needs scripts/with_postgres.sh"]
fn urls_mean_what_they_mean_to_psql() {
    let (database, kindred) = (Database::new(), Kindred::on_sqlite());
    let authority = |name: &str| {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        kindred.write(name, authority.pem());
        authority
    };
    let (own, _other) = (authority("own.pem"), authority("other.pem"));
    let issue = |name: &str, common_name: &str| {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        kindred.write(&format!("{name}.crt"), parameters.signed_by(&key, &own).unwrap().pem());
        kindred.write(&format!("{name}.key"), key.serialize_pem());
    };
    issue("server", "localhost");
    issue("client", "certified");
    let rules = "hostssl all kindred all trust\nhostssl all guarded all scram-sha-256\nhostnossl all plain all trust\nhostssl all certified all cert\n";
    kindred.write("pg_hba.conf", rules);
    kindred.write("passwords", "elsewhere:*:*:*:wrong\n*:*:postgres:guarded:p@ss/$\\:word\n");
    let from = kindred.folder().display();
    database.shell(&format!("cd {from}; chmod 600 *.key passwords; cp -p server.* own.pem pg_hba.conf $OLDPWD/data; chown -R --reference $OLDPWD/data $OLDPWD/data"));
    database.configure("ssl = on\nssl_ca_file = 'own.pem'");
    database.control("start");
    let roles = "CREATE USER guarded SUPERUSER PASSWORD 'p@ss/\\$:word'; CREATE USER plain SUPERUSER; CREATE USER certified SUPERUSER";
    database.shell(&format!("${{PG}}psql -q {} -c \"{roles}\"", database.url()));

    let cases = [
        ("kindred@127.0.0.1", "", "", true),
        ("kindred@127.0.0.1", "sslmode=disable", "", false),
        ("kindred@127.0.0.1", "sslmode=allow", "", true),
        ("kindred@127.0.0.1", "sslmode=require", "", true),
        ("kindred@127.0.0.1", "sslmode=require&sslrootcert=other.pem", "", false),
        ("kindred@127.0.0.1", "sslmode=verify-ca", "", false),
        ("kindred@127.0.0.1", "sslmode=verify-ca&sslrootcert=own.pem", "", true),
        ("kindred@127.0.0.1", "sslmode=verify-ca&sslrootcert=other.pem", "", false),
        ("kindred@127.0.0.1", "sslmode=verify-full&sslrootcert=own.pem", "", false),
        ("kindred@localhost", "sslmode=verify-full&sslrootcert=own.pem", "", true),
        ("kindred@localhost", "sslmode=verify-full&hostaddr=127.0.0.1", "PGSSLROOTCERT=own.pem", true),
        ("kindred@localhost", "sslmode=verify-full&sslrootcert=system", "", false),
        ("kindred@localhost", "", "PGSSLMODE=disable", false),
        ("kindred@localhost", "sslmode=sometimes", "", false),
        ("plain@127.0.0.1", "sslmode=prefer", "", true),
        ("plain@127.0.0.1", "sslmode=require", "", false),
        ("guarded@127.0.0.1", "", "", false),
        ("guarded@127.0.0.1", "channel_binding=require", "PGPASSWORD=p@ss/$:word", true),
        ("guarded:p%40ss%2F$:word@127.0.0.1", "", "PGPASSWORD=wrong", true),
        ("guarded@127.0.0.1", "", "PGPASSFILE=passwords", true),
        ("127.0.0.1", "", "PGUSER=kindred", true),
        ("certified@127.0.0.1", "", "", false),
        ("certified@127.0.0.1", "sslcert=client.crt&sslkey=client.key", "", true),
    ];
    for (who, query, variable, connects) in cases {
        let url = format!("postgresql://{who}:{}/postgres?{query}", database.port);
        let mut psql = Command::new("psql");
        psql.args(["--no-password", &url, "-c", "SELECT 1"]).current_dir(kindred.folder());
        for mut command in [psql, kindred.command(&["stats", "--store", &url])] {
            let output = command.env("HOME", kindred.folder()).envs(variable.split_once('=')).output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() == connects && !message.contains("p@ss"), "{command:?}: {message}");
        }
    }
}

#[test]
#[ignore = "needs scripts/with_postgres.sh"]
fn the_manuals_queries_work_and_a_backup_replaces_a_damaged_schema() {
    let (database, kindred) = (Database::new(), Kindred::on_sqlite());
    database.control("start");
    let store = ["--store", &database.url()];
    kindred.import("events", "user,item,type,value,work\nann,bob,rated,4,logo\n");
    kindred.run(&["backup", "good"]);
    kindred.run(&[&["restore", "good"], &store[..]].concat());
    database.shell(&format!("${{PG}}psql -q {} -c 'DROP TABLE kindred_default.changes'", database.url()));
    assert!(kindred.refusal(&[&["stats"], &store[..]].concat()).contains("damaged"));
    kindred.run(&[&["restore", "good", "--replace"], &store[..]].concat());

    let page = std::fs::read_to_string(crate::harness::checkout().join("docs/storage.md")).unwrap();
    let query = |engine: &str| page.split(&format!("-- {engine}\n")).nth(1).unwrap().lines().next().unwrap();
    assert_eq!(kindred.database().query_row(query("SQLite"), [], |row| row.get(1)), Ok("logo".to_owned()));
    let answer = Command::new("psql").args([&database.url(), "-Atc", query("PostgreSQL")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "bob|logo|4\n");
}
