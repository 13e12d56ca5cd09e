# {{what}}. compat/ holds a driver that the NVIDIA runtime would prefer to the host's, and GeForce cards refuse.
FROM {{image}} AS {{stage}}
COPY {{support}}/gather_cuda.sh /
RUN rm -rf /usr/local/cuda/compat* && sh /gather_cuda.sh {{arguments}}
