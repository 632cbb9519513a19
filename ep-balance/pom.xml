<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>ep-balance</artifactId>
  <description>Balances experts over ranks, and moves their weights.</description>

  <dependencies>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>ep-api</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>reshard</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
