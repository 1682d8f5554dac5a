import java.io.File;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** HDFS and YARN in one process, by the settings on the class path. Its arguments: a folder, a port and a user. */
public class HadoopCluster {
    public static void main(String[] arguments) throws Exception {
        var settings = new YarnConfiguration();
        var hdfs = new MiniDFSCluster.Builder(settings, new File(arguments[0]))
            .nameNodePort(Integer.parseInt(arguments[1])).build();
        var home = new Path("/user", arguments[2]);
        hdfs.getFileSystem().mkdirs(home);
        hdfs.getFileSystem().setOwner(home, arguments[2], arguments[2]);
        for (var service : List.of(new ResourceManager(), new NodeManager())) {
            service.init(new YarnConfiguration());
            service.start();
        }
        System.out.println("The cluster is up.");
    }
}
