<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>reshard</artifactId>
  <description>Moves tensors from one mesh of ranks, and one sharding, to another.</description>

  <dependencies>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>comm</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>quant-fp8</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
