<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>ep-test</artifactId>
  <description>The plain references, the conformance suite, and the ep_test command.</description>

  <properties>
    <maven.javadoc.skip>true</maven.javadoc.skip>
    <!-- Many tests here only wait for a deadline. -->
    <forkCount>2</forkCount>
    <!-- So that the longest, the conformance suite, starts early. -->
    <surefire.runOrder>alphabetical</surefire.runOrder>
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
      <artifactId>cli</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>com.tngtech.archunit</groupId>
      <artifactId>archunit</artifactId>
      <version>${archunit.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>2.0.17</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
