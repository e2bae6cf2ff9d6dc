//! A real database, as an ordinary user, keeps every committed row.

use e2e::*;

/// The server is process 1, as in the usual images, so that the kubelet's signal reaches it.
const SERVER: &str =
    "[ -e $PGDATA/PG_VERSION ] || initdb --no-locale; exec postgres -c listen_addresses=";

#[test]
fn postgres_keeps_its_rows_through_a_pod_restart_a_reboot_and_a_power_cut() {
    let c = Cluster::start(1);
    c.disk("node-1", "ssd", "2G", "xfs");
    c.lab.add_image(&Image::postgres().unwrap()).unwrap();
    c.install(json!({"pools": [{"name": "default", "path": "/mnt/ssd", "requireMount": true}]}));
    let user = image::POSTGRES_UID;
    let security = json!({"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user,
        "fsGroupChangePolicy": "OnRootMismatch"});
    let container =
        json!({"command": ["sh", "-ec", SERVER], "env": [{"name": "PGDATA", "value": "/data/pg"}]});
    let database = stateful_set("db", 1)
        .size("1Gi")
        .image(image::POSTGRES)
        .container(container);
    c.apply(database.pod_spec(json!({"securityContext": security})));

    let sql = |statement: &str| {
        c.wait_exec("db-0", "pg_isready");
        c.exec("db-0", &format!("psql -Atc \"{statement}\""))
    };
    let digest = "select count(*), md5(string_agg(body, '' order by id)) from rows";
    let add_rows = || {
        sql("insert into rows (body) select md5(random()::text) from generate_series(1, 10000)");
        sql(digest)
    };
    sql("create table rows (id serial primary key, body text)");
    assert_eq!(
        c.exec("db-0", "id -u; stat -c %u /data/pg"),
        format!("{user}\n{user}")
    );

    step("the pod restarts");
    let committed = add_rows();
    c.remove("pod/db-0");
    assert_eq!(sql(digest), committed);

    step("the node reboots");
    let committed = add_rows();
    c.lab.reboot("node-1").unwrap();
    assert_eq!(sql(digest), committed);

    step("the power is cut");
    let committed = add_rows();
    c.lab.power_cut("node-1", "ssd").unwrap();
    c.lab.start("node-1").unwrap();
    assert_eq!(sql(digest), committed);
    assert!(committed.starts_with("30000|"), "{committed}");
}
