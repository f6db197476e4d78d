<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of the Pulsar broker that the tests start. scripts/install-pulsar reads this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>spanfeed</groupId>
  <artifactId>test-pulsar</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <pulsar.version>4.0.7</pulsar.version>
  </properties>
  <!-- Without Pulsar's own choice of versions, Maven mixes several of Jackson and of Log4j. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>
</project>
