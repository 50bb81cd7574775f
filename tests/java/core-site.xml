<?xml version="1.0"?>
<!-- Hadoop's FsShell does not start without this file on its class path. -->
<configuration/>
