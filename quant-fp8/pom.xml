<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.shunt</groupId>
    <artifactId>shunt</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>quant-fp8</artifactId>
  <description>Number formats, recipes, and kernels that quantize and dequantize.</description>

  <dependencies>
    <dependency>
      <groupId>dev.shunt</groupId>
      <artifactId>device</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
