<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>examples</artifactId>
  <description>Short programs that use only the public API. The documentation quotes them.</description>

  <properties>
    <maven.javadoc.skip>true</maven.javadoc.skip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>ep-api</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>ep-balance</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>reshard</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>tensor-io</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>arrow-memory-unsafe</artifactId>
      <version>${arrow.version}</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>examples</finalName>
  </build>
</project>
