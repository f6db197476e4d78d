//! Avro with AWS Glue's schema registry, against a stand-in.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use spanfeed_testkit::kafka::Glue;

use super::*;

#[tokio::test]
async fn records_name_their_schemas_versions_in_glue() {
    let ((source, db), broker, glue) = tokio::join!(tidb(), Broker::shared(), Glue::start());
    let mut table = db.create("t", "id int").await;
    let start = source.now().await;
    db.put(&table, 1, &[]).await;
    add_column(&mut table, "n int");
    db.ddl(5, &table, "ALTER TABLE t ADD n INT").await;
    db.put(&table, 2, &[7.into()]).await;
    let topic = broker.topic("glue");
    let send = async |registry: &str| {
        let file = config(&format!(
            "[sink.kafka-config.glue-schema-registry-config]\nregistry-name = '{registry}'\n\
             region = 'eu-west-1'\naccess-key = 'AKID'\nsecret-access-key = 'hunter2'\ntoken = 'SESSION'"
        ));
        let uri = broker.uri(&topic, "protocol=avro&partition-num=1");
        let feed = feed_until_now(&source, &uri, start).await;
        let mut command = feed.command();
        command.args(["--config", path(&file), "--log-level=debug"]);
        command.env("AWS_ENDPOINT_URL_GLUE", &glue.url).env("AWS_EC2_METADATA_DISABLED", "true");
        let exit = run(&mut command).await;
        assert!(!exit.stderr.contains("hunter2") && !exit.stderr.contains("SESSION"));
        exit
    };
    send("absent").await.assert_refused(&["schema registry absent", "does not exist"]);
    send(Glue::REGISTRY).await.assert_code(0);

    let [signature, token] = glue.login();
    assert!(signature.contains("Credential=AKID/") && signature.contains("/eu-west-1/glue/"));
    assert_eq!(token, "SESSION");
    let versions = glue.versions();
    let read = |bytes: &Option<Vec<u8>>| {
        let rest = bytes.as_ref().unwrap().strip_prefix(&[3, 0]).unwrap();
        let (id, mut record) = rest.split_first_chunk().unwrap();
        let id = u128::from_be_bytes(*id) as usize;
        let (name, definition) = &versions[id - 1];
        let schema = Schema::parse_str(definition).unwrap();
        let reader = GenericDatumReader::builder(&schema).build().unwrap();
        let record = Value::try_from(reader.read_value(&mut record).unwrap()).unwrap();
        json!([id, name.strip_prefix(&topic), record])
    };
    let records = broker.read(&topic).await;
    assert_eq!(
        Vec::from_iter(records.iter().flat_map(|record| [read(&record.key), read(&record.value)])),
        [
            json!([1, "-key", {"id": 1}]),
            json!([2, "-value", {"id": 1}]),
            json!([1, "-key", {"id": 2}]),
            json!([3, "-value", {"id": 2, "n": 7}]),
        ]
    );
}
