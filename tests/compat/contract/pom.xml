<?xml version="1.0" encoding="UTF-8"?>
<!-- Run by ../test_contract.py, which sets `webhdfs` to a cluster's address. The root suite empties that cluster. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>quern</groupId>
    <artifactId>hadoop</artifactId>
    <version>1</version>
    <relativePath>../../hadoop</relativePath>
  </parent>
  <artifactId>contract</artifactId>

  <properties>
    <maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-common</artifactId>
      <version>${hadoop.version}</version>
      <classifier>tests</classifier>
    </dependency>
    <dependency>
      <groupId>junit</groupId>
      <artifactId>junit</artifactId>
      <version>4.13.2</version>
    </dependency>
    <dependency>
      <groupId>org.assertj</groupId>
      <artifactId>assertj-core</artifactId>
      <version>3.12.2</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${scratch}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.2.5</version>
        <configuration>
          <workingDirectory>${scratch}</workingDirectory>
          <systemPropertyVariables>
            <webhdfs>${webhdfs}</webhdfs>
          </systemPropertyVariables>
          <redirectTestOutputToFile>true</redirectTestOutputToFile>
          <!--
            These five fail in Hadoop's client whatever the server, and fail against HDFS too:
            testOpenReadDir, testOpenReadDirWithChild: `open` sends no request, so it cannot refuse a directory.
            testSeekReadClosedFile: a closed stream still accepts `seek`.
            testNegativeSeek: a negative `seek` is not refused until the next read.
            testSeekPastEndOfFileThenReseekAndRead: the stream does not recover from a seek past the end.

            Two more skip themselves, since a file written over WebHDFS need not be visible until it is closed:
            testCreatedFileIsImmediatelyVisible and testCreatedFileIsVisibleOnFlush.
          -->
          <test>
            Suites$*,
            !Suites$Open#testOpenReadDir+testOpenReadDirWithChild,
            !Suites$Seek#testSeekReadClosedFile+testNegativeSeek+testSeekPastEndOfFileThenReseekAndRead
          </test>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
