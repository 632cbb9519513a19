<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>comm-verbs</artifactId>
  <description>The libibverbs transport. Its native half is built where g++ and the verbs headers are.</description>

  <dependencies>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>comm</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>

  <properties>
    <verbs.skip>true</verbs.skip>
  </properties>

  <build>
    <plugins>
      <plugin>
        <groupId>org.bytedeco</groupId>
        <artifactId>javacpp</artifactId>
        <version>${javacpp.version}</version>
        <executions>
          <execution>
            <phase>process-classes</phase>
            <goals>
              <goal>build</goal>
            </goals>
            <configuration>
              <skip>${verbs.skip}</skip>
              <classPath>${project.build.outputDirectory}</classPath>
              <classOrPackageName>dev.shunt.comm.verbs.Ibverbs</classOrPackageName>
              <includePath>${project.basedir}/src/main/cpp</includePath>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <!-- A profile can ask for only one file, so the second overrides the first. -->
  <profiles>
    <profile>
      <id>verbs-headers</id>
      <activation>
        <file>
          <exists>/usr/include/infiniband/verbs.h</exists>
        </file>
      </activation>
      <properties>
        <verbs.skip>false</verbs.skip>
      </properties>
    </profile>
    <profile>
      <id>no-compiler</id>
      <activation>
        <file>
          <missing>/usr/bin/g++</missing>
        </file>
      </activation>
      <properties>
        <verbs.skip>true</verbs.skip>
      </properties>
    </profile>
  </profiles>
</project>
