- name: Make room for the packages
  run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
