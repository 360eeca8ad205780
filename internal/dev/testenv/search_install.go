package testenv

import (
	"archive/zip"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// searchDistribution is an installed search server.
type searchDistribution struct {
	product    string // also the name of its script and of its configuration file
	prefix     string // of its environment variables
	home, java string
	// firstManagers is the setting that names the voters of a new cluster.
	firstManagers string
}

const openSearchHome = "libexec/opensearch"

func installOpenSearch(ctx context.Context, version string) (searchDistribution, error) {
	prefix, err := installConda(ctx, "opensearch", version)
	jdk := prefix
	if err == nil && hasVersionPrefix(version, "2") { // its package brings a JDK on which it cannot start
		jdk, err = installJDK(ctx)
	}
	return searchDistribution{
		product: "opensearch", prefix: "OPENSEARCH", firstManagers: "cluster.initial_cluster_manager_nodes",
		home: filepath.Join(prefix, openSearchHome), java: filepath.Join(jdk, "lib", "jvm"),
	}, err
}

func installJDK(ctx context.Context) (string, error) { return installConda(ctx, "openjdk", "21") }

// installElasticsearch gets the minimal server that Elastic publishes for testing plugins.
func installElasticsearch(ctx context.Context, version string) (searchDistribution, error) {
	jdk, err := installJDK(ctx)
	if err != nil {
		return searchDistribution{}, err
	}
	name := "elasticsearch-" + version
	dir, err := installOnce(ctx, name, func(dir string) error {
		if _, err := exec.LookPath("mvn"); err != nil {
			return errors.New("install Maven: Elasticsearch is fetched with mvn")
		}
		fmt.Fprintf(os.Stderr, "Installing Elasticsearch %s from Maven Central into %s\n", version, dir)
		err := runInstaller(ctx, filepath.Dir(dir), "mvn", "--batch-mode", "--quiet", "dependency:copy",
			"-Dartifact=org.elasticsearch.distribution.integ-test-zip:elasticsearch:"+version+":zip",
			"-DoutputDirectory="+dir)
		if err != nil {
			return err
		}
		archive, err := zip.OpenReader(filepath.Join(dir, name+".zip"))
		if err != nil {
			return err
		}
		defer archive.Close()
		return errors.Join(os.CopyFS(dir, archive), os.Remove(filepath.Join(dir, name+".zip")))
	})
	d := searchDistribution{
		product: "elasticsearch", prefix: "ES", firstManagers: "cluster.initial_master_nodes",
		home: filepath.Join(dir, name), java: filepath.Join(jdk, "lib", "jvm"),
	}
	if err == nil {
		_, err = installOnce(ctx, filepath.Join(name, name, "plugins", "stand-ins"), func(dir string) error {
			return d.buildStandIns(ctx, dir, version)
		})
	}
	return d, err
}

//go:embed StandIns.java
var standIns []byte

const standInsDescriptor = `name=stand-ins
description=Analysers that the security index names
version=1
classname=StandIns
java.version=17
elasticsearch.version=`

// buildStandIns compiles the plugin without which the server cannot store a user, a role or an API key.
func (d searchDistribution) buildStandIns(ctx context.Context, dir, version string) error {
	if err := errors.Join(
		os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "StandIns.java"), standIns, 0o644),
		os.WriteFile(filepath.Join(dir, "plugin-descriptor.properties"), []byte(standInsDescriptor+version), 0o644),
	); err != nil {
		return err
	}
	tools, libraries := filepath.Join(d.java, "bin"), filepath.Join(d.home, "lib", "*")
	err := runInstaller(ctx, dir, filepath.Join(tools, "javac"), "-proc:none", "-cp", libraries, "-d", "classes",
		"StandIns.java")
	if err != nil {
		return err
	}
	return runInstaller(ctx, dir, filepath.Join(tools, "jar"), "cf", "stand-ins.jar", "-C", "classes", ".")
}
